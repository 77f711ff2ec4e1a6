"""Finds the CPython builds that this machine has."""

import functools
import os
import subprocess
import sys
from pathlib import Path

from support.optional import optional

LEGACY = ["2.7", "3.6", "3.7", "3.8", "3.9", "3.10"]
WALKED = ["3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"]
"""With 3.15t too, where PYPROF_TEST_PYTHONS has one. CI has none."""

_IDENTIFY = (
    "import sys, sysconfig; "
    "print('%d.%d' % sys.version_info[:2] + 't' * bool(sysconfig.get_config_var('Py_GIL_DISABLED')))"
)
_OWN = os.path.realpath(sys.executable)
_GIVEN = [Path(folder) for folder in os.environ.get("PYPROF_TEST_PYTHONS", "").split(os.pathsep) if folder]
if any(any(folder.glob("*/lib/python3.15t")) for folder in _GIVEN):
    WALKED.append("3.15t")


@functools.cache
def _identify(executable):
    return subprocess.run([executable, "-c", _IDENTIFY], capture_output=True, text=True).stdout.strip()


@functools.cache
def installed():
    """Version to executable: the tests' own, pyenv's, and those in PYPROF_TEST_PYTHONS, which win."""
    folders = [Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"]
    folders += _GIVEN
    found = {_identify(_OWN): _OWN}
    for folder in folders:
        for executable in sorted(folder.glob("*/bin/python")):
            found[_identify(executable)] = str(executable)
    if os.path.exists("/usr/bin/python3"):
        found["system"] = "/usr/bin/python3"
    return found


def python(version):
    """The executable of a version such as 3.12 or 3.14t; "system" is the distribution's stripped build."""
    if version == _identify(_OWN):
        return installed()[version]
    return optional(installed().get(version), f"Python {version}")


def python_with(version, package):
    """The same, where it can import a package."""
    has_it = not subprocess.run([python(version), "-c", f"import {package}"], capture_output=True).returncode
    return optional(has_it and python(version), f"{package} for Python {version}")


def setting(executable, *names):
    script = "import sys, sysconfig; print(*map(sysconfig.get_config_var, sys.argv[1:]), sep='\\n')"
    return subprocess.check_output([executable, "-c", script, *names], text=True).splitlines()


def embeddable(version):
    """pyenv's builds come with their libraries."""
    root = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    fallback = python(version)
    return max(root.glob(f"versions/{version}.*[0-9]/bin/python"), default=fallback)


def libpython(version):
    folder, suffix = setting(embeddable(version), "LIBDIR", "LDVERSION")
    path = Path(folder, f"libpython{suffix}.so.1.0")
    return path if path.exists() else optional(None, f"shared library of Python {version}")


def home(version):
    return "env", "PYTHONHOME=" + setting(embeddable(version), "prefix")[0]
