"""`pyprof.record`: a recorder of its own attaches to this process. cli/block.py is the other end."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyprof
from pyprof.environment import without_python_settings
from pyprof.errors import PyprofError

_PR_SET_PTRACER = 0x59616D61
# This process's path follows the standard library, so the recorder is this very pyprof however it was found.
_PROGRAM = "import json, sys; sys.path += json.loads(sys.argv[1]); from pyprof.cli.block import main; main()"


@contextlib.contextmanager
def recording(
    name: str, instruments: Sequence[str], directory: str | os.PathLike[str], flags: Sequence[str] = ()
) -> Iterator[Path]:
    """`flags` are words of pyprof's command line, and override the name and the directory."""
    pid = os.getpid()
    folders = [folder for folder in sys.path if isinstance(folder, str) and folder]
    folders.sort(key=lambda folder: not folder.endswith("-packages"))  # The program's own modules come last.
    folders.insert(0, str(Path(pyprof.__file__).absolute().parent.parent))
    request = [
        json.dumps(folders),
        str(pid),
        name,
        os.path.abspath(directory),
        json.dumps(flags),
        *instruments,
    ]
    with tempfile.TemporaryFile() as errors:
        # In a session of its own, a Ctrl-C or a notebook's interrupt reaches only the block.
        recorder = subprocess.Popen(
            [sys.executable, "-S", "-P", "-c", _PROGRAM, *request],
            env=without_python_settings(),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
        assert recorder.stdin and recorder.stdout

        def failure() -> PyprofError:
            errors.seek(0)
            return PyprofError(errors.read().decode(errors="replace").strip() or "the recorder was killed.")

        try:
            # Under Yama a child may not read its parent without leave.
            ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (recorder.pid, 0, 0, 0)))
            with contextlib.suppress(BrokenPipeError):
                recorder.stdin.write(b"\n")
            if started := recorder.stdout.readline():
                yield Path(json.loads(started))
        finally:
            finished = os.getpid() != pid or _end(recorder)  # A forked child leaves it to its parent.
        if not (started and finished):
            raise failure()


def _end(recorder: "subprocess.Popen[bytes]") -> bool:
    """Returns whether the bundle is whole. The exit status cannot say: the program may ignore SIGCHLD."""
    recorder.send_signal(signal.SIGINT)
    assert recorder.stdout
    with recorder:
        return recorder.stdout.read().endswith(b"finished\n")
