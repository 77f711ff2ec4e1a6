"""What is slow to make and only read afterwards is made once per run, for all of pytest's workers."""

import fcntl
import hashlib
import os
import shutil
from pathlib import Path

ROOT = "PYPROF_TEST_SHARED"
"""The variable that names the run's folder. Workers inherit it."""


def once(key, make):
    """The folder that `make(folder)` has filled, here or in another worker. Keys compare by repr."""
    folder = Path(os.environ[ROOT], hashlib.sha256(repr(key).encode()).hexdigest()[:16])
    with open(folder.with_suffix(".lock"), "a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.fstat(lock.fileno()).st_size:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            lock.write("made")
    return folder
