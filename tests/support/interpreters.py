"""Finds the CPython builds that this machine has."""

import functools
import os
import subprocess
from pathlib import Path

import pytest

LEGACY = ["2.7", "3.6", "3.7", "3.8", "3.9", "3.10"]
WALKED = ["3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"]

_IDENTIFY = (
    "import sys, sysconfig; "
    "print('%d.%d' % sys.version_info[:2] + 't' * bool(sysconfig.get_config_var('Py_GIL_DISABLED')))"
)


@functools.cache
def installed():
    """Version to executable, from pyenv and the folders named in PYPROF_TEST_PYTHONS, which wins."""
    folders = [Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"]
    folders += map(Path, filter(None, os.environ.get("PYPROF_TEST_PYTHONS", "").split(os.pathsep)))
    found = {}
    for folder in folders:
        for executable in sorted(folder.glob("*/bin/python")):
            done = subprocess.run([executable, "-c", _IDENTIFY], capture_output=True, text=True)
            found[done.stdout.strip()] = str(executable)
    if os.path.exists("/usr/bin/python3"):
        found["system"] = "/usr/bin/python3"
    return found


def python(version):
    """The executable of a version such as 3.12 or 3.14t; "system" is the distribution's stripped build."""
    if version not in installed():
        pytest.skip(f"this machine has no Python {version}")
    return installed()[version]


def setting(executable, *names):
    script = "import sys, sysconfig; print(*map(sysconfig.get_config_var, sys.argv[1:]), sep='\\n')"
    return subprocess.check_output([executable, "-c", script, *names], text=True).splitlines()


def embeddable(version):
    """pyenv's builds come with their libraries."""
    root = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return max(root.glob(f"versions/{version}.*[0-9]/bin/python"), default=None) or python(version)


def libpython(version):
    path = Path(*setting(embeddable(version), "LIBDIR", "INSTSONAME"))
    if ".so" not in path.name or not path.exists():
        pytest.skip(f"this machine's Python {version} has no shared library")
    return path


def home(version):
    return "env", "PYTHONHOME=" + setting(embeddable(version), "prefix")[0]
