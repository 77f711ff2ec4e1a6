"""Runs command lines as a user types them, among the programs that they name."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pyprof
from support.mpi import OPEN_MPI
from support.once import ROOT
from support.puppets import needs
from support.running import PROGRAMS, PYPROF


def furnish():
    for name in ("app.py", "server.py"):
        shutil.copy(PROGRAMS / "everyday.py", name)
    Path("myapp").write_text(f"#!{sys.executable}\n{Path('app.py').read_text()}")
    Path("myapp").chmod(0o755)


def _private_tmp():
    """Shell lines that put ./tmp in place of /tmp, but for the folders there that the tests run from."""
    used = (Path.cwd(), PROGRAMS, Path(pyprof.__file__), Path(sys.prefix), Path(os.environ[ROOT]))
    Path("tmp").mkdir(exist_ok=True)
    for top in {path.parts[2] for path in used if path.is_relative_to("/tmp")}:
        Path("tmp", top).mkdir(exist_ok=True)
        yield shlex.join(["mount", "--bind", f"/tmp/{top}", f"tmp/{top}"])
    yield "mount --rbind tmp /tmp"


def type_in(*lines, impatient=False):
    """In namespaces of their own, so that no name and no all-processes run reaches another's process."""
    apart = needs("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
    typist = [sys.executable, PROGRAMS / "typist.py", *["impatient"] * impatient, *lines]
    path = os.pathsep.join([str(Path("bin").absolute()), os.path.dirname(PYPROF), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "DISPLAY": "", "WAYLAND_DISPLAY": "", "TERM": "xterm"}
    if any("mpirun" in line for line in lines):
        Path("bin").mkdir(exist_ok=True)
        Path("bin/mpirun").unlink(missing_ok=True)
        Path("bin/mpirun").symlink_to(OPEN_MPI.tool("mpirun"))
        environment = OPEN_MPI.environment(**environment)
    command = [*apart, "sh", "-ec", "; ".join([*_private_tmp(), '"$@"']), "sh", *typist]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [SimpleNamespace(**json.loads(line)) for line in done.stdout.splitlines()]
