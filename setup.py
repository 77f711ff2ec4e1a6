"""Builds pyprof's C. None of it uses Python's headers, so one wheel serves every interpreter."""

import os
import platform
from glob import glob

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

NATIVE = "src/pyprof/native"
FLAGS = ["-std=gnu11", "-O2", "-D_GNU_SOURCE", "-fvisibility=hidden", "-Wall", "-Wextra"]
FILE_NAMES = {"libsampler": "libsampler.so", "gate": "pyprof-gate"}


def sources(*folders: str) -> list[str]:
    """The C files of some folders, with this machine's architecture files."""
    patterns = ["*.c", f"arch/{platform.machine()}.c"]
    return sorted(path for folder in folders for end in patterns for path in glob(f"{NATIVE}/{folder}/{end}"))


class BuildNative(build_ext):
    """Links a plain shared library or an executable where setuptools would link a Python module."""

    def get_ext_filename(self, fullname: str) -> str:
        *package, name = fullname.split(".")
        return os.path.join(*package, FILE_NAMES[name])

    def build_extension(self, ext: Extension) -> None:
        output = self.get_ext_fullpath(ext.name)
        os.makedirs(os.path.dirname(output), exist_ok=True)
        compiler = os.environ.get("CC", "gcc").split()
        flags = [*FLAGS, *ext.extra_compile_args, *os.environ.get("CFLAGS", "").split()]
        self.spawn([*compiler, *flags, f"-I{NATIVE}", *ext.sources, "-o", output])


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[
        Extension(
            "pyprof.native.libsampler",
            sources("base", "walk", "sampler"),
            extra_compile_args=["-shared", "-fPIC", "-pthread", "-Wl,-z,defs"],
        ),
        Extension("pyprof.native.gate", sources("gate")),
    ],
    cmdclass={"build_ext": BuildNative, "bdist_wheel": AnyPythonWheel},
)
