"""Servers under load on loopback: gunicorn and Redis. Each also works on after an attach has ended."""

import hashlib
import http.client
import re
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from real_programs.running import PATIENCE_SECONDS, WORKLOADS, Program, Run, tool, wait_until

HOST = "127.0.0.1"
WAYS = ("bare", "all", "attached")
WORKERS = 2
REQUESTS = {"listing": 400, "total": 100, "slow": 200, "shell": 10}
LUA = "for i = 1, 20000 do redis.call('ZADD', KEYS[1], i * 7919 % 1000, 'member' .. i) end"


def gunicorn(run: Run) -> dict[str, str]:
    """The workers are replaced by SIGHUP between two rounds of requests."""
    shutil.copy(WORKLOADS / "service.py", run.folder)
    port = free_port()
    options = f"--bind {HOST}:{port} --workers {WORKERS} --threads 4 --pid pid --error-logfile server.log"
    options += " --control-socket control"
    (run.folder / "server.log").touch()

    def logged(text: str) -> int:
        return run.log("server.log").count(text)

    with run.started([run.python, "-m", "gunicorn", *options.split(), "service"]) as process:
        wait_until(lambda: logged("Booting worker") == WORKERS, "gunicorn (pip install '.[real]')")
        master = run.server(process)
        results = _requests(port, "before", 10)
        with run.attached(master.pid):
            results |= _requests(port, "first workers", 1)
            old = master.children()
            master.send_signal(signal.SIGHUP)
            wait_until(lambda: not any(worker.is_running() for worker in old), "the old workers to end")
            results |= _requests(port, "second workers", 1)
        results |= _requests(port, "after", 10)
        master.terminate()
        results["exit status"] = run.status_of(process)
    return results | {text: str(logged(text)) for text in ("Booting worker", "Traceback", "[CRITICAL]")}


def _requests(port: int, phase: str, divisor: int) -> dict[str, str]:
    results = {}
    with ThreadPoolExecutor(8) as pool:
        for kind, count in REQUESTS.items():
            bodies = pool.map(partial(get, port), [f"/{kind}/{n}" for n in range(count // divisor)])
            results[f"{phase}: {kind}"] = hashlib.sha256(b"".join(bodies)).hexdigest()[:16]
    return results


def get(port: int, path: str) -> bytes:
    connection = http.client.HTTPConnection(HOST, port, timeout=60)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return b"%d %b" % (response.status, response.read())
    except (OSError, http.client.HTTPException) as error:
        return repr(error).encode()
    finally:
        connection.close()


def redis(run: Run) -> dict[str, str]:
    """DEBUG DIGEST is a hash of all the data. What BGSAVE's child wrote is loaded, and must have the same."""
    port = str(free_port())
    options = f"--bind {HOST} --port {port} --enable-debug-command local --pidfile pid --save"

    def client(name: str, *words: str) -> str:
        command = [tool(name), "-h", HOST, "-p", port, *words]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        return done.stdout.strip() if done.returncode == 0 else f"status {done.returncode}"

    ask = partial(client, "redis-cli")
    load = partial(client, "redis-benchmark", "-q", "-c", "20", "-t", "set,get,incr,lpush,hset,lrange_100")
    with run.started([tool("redis-server"), *options.split(), ""]) as process:
        wait_until(lambda: "Ready to accept" in run.log("run.out"), "Redis")
        results = {"populate": ask("DEBUG", "POPULATE", "50000")}
        with run.attached(run.server(process).pid):
            load("-n", "4000")
            results["script"] = ask("EVAL", LUA, "1", "scores")
            results["digest"] = ask("DEBUG", "DIGEST")
            results["bgsave"] = ask("BGSAVE")
            load("-n", "16000", "-P", "16")
            wait_until(lambda: "rdb_bgsave_in_progress:0" in ask("INFO", "persistence"), "BGSAVE")
            results["digest after more load"] = ask("DEBUG", "DIGEST")
            results["free in a thread"] = ask("FLUSHALL", "ASYNC")
            results["reload"] = ask("DEBUG", "RELOAD", "NOSAVE")
            results["digest of the saved file"] = ask("DEBUG", "DIGEST")
        load("-n", "1000")
        results["digest at the end"] = ask("DEBUG", "DIGEST")
        wanted = r"(mem_allocator|rdb_last_bgsave_status|total_error_replies):(\S+)"
        results |= dict(re.findall(wanted, ask("INFO")))
        ask("SHUTDOWN", "NOSAVE")
        return results | {"exit status": run.status_of(process)}


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


PROGRAMS = [Program("gunicorn", gunicorn, WAYS), Program("redis", redis, WAYS)]
