"""Servers, frameworks and extensions, each of which calls the hot function in workloads/planted."""

import hashlib
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from real_programs.running import PATIENCE_SECONDS, WORKLOADS, CheckError, Program, Run, tool, wait_until
from real_programs.servers import HOST, free_port, get

REQUESTS = 80
UWSGI = "--http-socket {address} --master --processes 2 --die-on-term --disable-logging --pythonpath . "
SERVERS = {
    "uwsgi-prefork": f"uwsgi {UWSGI} --module in_wsgi",
    "uwsgi-threads": f"uwsgi {UWSGI} --threads 3 --module in_wsgi",
    "uwsgi-interpreters": f"uwsgi {UWSGI} --threads 3 --manage-script-name "
    "--mount /0=in_wsgi.py --mount /1=in_wsgi.py",
    "gunicorn-gevent": "gunicorn --bind {address} --workers 2 --worker-class gevent "
    "--control-socket control in_wsgi",
    "django": "python in_django.py runserver --noreload {address}",
}


def serve(command: str, run: Run) -> dict[str, str]:
    port = free_port()
    with run.started(_planted(run, command.format(address=f"{HOST}:{port}"))) as process:
        wait_until(lambda: _listens(port) or process.poll() is not None, command.split()[0])
        with ThreadPoolExecutor(4) as pool:
            bodies = list(pool.map(partial(get, port), [f"/{n % 2}/{n}" for n in range(REQUESTS)]))
        if run.way == "without" and not all(body.startswith(b"200 ") for body in bodies):
            raise CheckError(f"it fails without pyprof: {run.log('run.err')[-300:]}")
        run.program(process).terminate()
        status = int(run.status_of(process))
    # A shell, and pyprof, report a signal as 128 plus its number.
    return {"bodies": _digest(b"".join(bodies)), "exit status": str(status if status >= 0 else 128 - status)}


def celery(run: Run) -> dict[str, str]:
    port = free_port()
    worker = _planted(run, "celery --app in_celery worker --concurrency 2 --without-mingle --without-gossip")
    (run.folder / "broker").write_text(f"redis://{HOST}:{port}")
    with run.beside([tool("redis-server"), "--bind", HOST, "--port", str(port), "--save", ""], "redis"):
        wait_until(lambda: _listens(port), "Redis")
        with run.started(worker) as process:
            answers = _prepare(run, "python in_celery.py")
            run.program(process).terminate()
            return {"answers": _digest(answers), "exit status": run.status_of(process)}


def script(name: str, run: Run, first: str | None = None) -> dict[str, str]:
    command = _planted(run, f"python {name}")
    if first:
        _prepare(run, first)
    status = run.to_its_end(command)
    if run.way == "without" and status != "0":
        raise CheckError(f"it fails without pyprof: {run.log('run.err')[-300:]}")
    return {"output": _digest(run.log("run.out").encode()), "exit status": status}


def _planted(run: Run, command: str) -> list[str]:
    """Puts the workloads in the run's folder. The command's program is one beside the chosen Python."""
    shutil.copytree(WORKLOADS / "planted", run.folder, dirs_exist_ok=True)
    program, *arguments = command.split()
    path = Path(run.python) if program == "python" else Path(run.python).with_name(program)
    if not path.exists():
        raise CheckError(f"{path} is missing: pip install '.[real]', or name another --python")
    return [str(path), *arguments]


def _prepare(run: Run, command: str) -> bytes:
    """Runs a command that is not recorded."""
    done = subprocess.run(
        _planted(run, command), cwd=run.folder, capture_output=True, timeout=PATIENCE_SECONDS
    )
    if done.returncode:
        raise CheckError(f"{command} failed: {done.stderr[-300:].decode(errors='replace')}")
    return done.stdout


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


_RESULTS = {
    **{name: partial(serve, command) for name, command in SERVERS.items()},
    "celery": celery,
    "sqlalchemy-async": partial(script, "in_sqlalchemy.py"),
    "cython": partial(script, "in_cython.py", first="cythonize --inplace kernel.pyx"),
    "pyo3": partial(script, "in_pyo3.py"),
    "pytorch": partial(script, "in_pytorch.py"),
}
PROGRAMS = [Program(name, results, has_hot_function=True) for name, results in _RESULTS.items()]
