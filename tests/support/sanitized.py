"""Builds one of pyprof's libraries with other flags, from the sources that setup.py lists."""

import runpy
import shutil
import subprocess
from unittest import mock

import pytest

import pyprof
from support.running import PROGRAMS

PROJECT = PROGRAMS.parent.parent


def install(folder, library, flags):
    """Leaves in the folder a copy of the package, with that build of the library."""
    shutil.copytree(pyprof.__path__[0], folder / "pyprof")
    # capstone opens its library with this flag if there is one, and the sanitizers refuse that.
    (folder / "sitecustomize.py").write_text("import os\ndel os.RTLD_DEEPBIND\n")
    with mock.patch("setuptools.setup") as setup, pytest.MonkeyPatch.context() as patch:
        patch.chdir(PROJECT)
        recipe = runpy.run_path("setup.py")
    [found] = (each for each in setup.call_args.kwargs["ext_modules"] if each.name.endswith(library))
    flags = [*recipe["FLAGS"], *found.extra_compile_args, *flags, f"-I{recipe['NATIVE']}"]
    output = folder / f"pyprof/native/{library}.so"
    subprocess.run(["gcc", *flags, *found.sources, "-o", output], cwd=PROJECT, check=True)


def runtime(name):
    return subprocess.check_output(["gcc", f"-print-file-name={name}.so"], text=True).strip()
