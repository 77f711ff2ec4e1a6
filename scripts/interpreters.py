"""The interpreter that a benchmark measures. A plain build is slow enough to flatter every profiler."""

import argparse
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pyprof

_CACHE_TAG = "import sys; print(sys.implementation.cache_tag + sys.abiflags)"


def add_python_option(parser: argparse.ArgumentParser) -> None:
    meaning = "an interpreter built with profile-guided optimisation, as distributions' are"
    parser.add_argument("--python", default="/usr/bin/python3", help=f"{meaning} (default: %(default)s)")


def lend_packages(python: str, folder: str) -> None:
    """Lets it import pyprof, and this Python's other packages too if the two are of one version."""
    own = Path(folder, "lent")
    own.mkdir()
    (own / "pyprof").symlink_to(Path(pyprof.__file__).parent)
    tags = {subprocess.check_output([each, "-c", _CACHE_TAG]) for each in (python, sys.executable)}
    os.environ["PYTHONPATH"] = os.pathsep.join(
        [str(own), *[sysconfig.get_path("platlib")] * (len(tags) == 1)]
    )


def can_import(python: str, module: str) -> bool:
    return not subprocess.run([python, "-c", f"import {module}"], capture_output=True).returncode
