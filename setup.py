"""Builds pyprof's C. Only the span API uses Python's headers, and it keeps to the stable ABI."""

import os
import sysconfig
from glob import glob

from setuptools import Command, Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

NATIVE = "src/pyprof/native"
FLAGS = ["-std=gnu11", "-O2", "-D_GNU_SOURCE", "-fvisibility=hidden", "-Wall", "-Wextra"]
SHARED = ["-shared", "-fPIC", "-pthread", "-Wl,-z,defs"]
FILE_NAMES = {
    "libsampler": "libsampler.so",
    "libagent": "libagent.so",
    "gate": "pyprof-gate",
    "probe": "pyprof-probe.o",
}
# By guard/guard.c.
SAMPLER_GUARDS = """
    memfd_create mount process_vm_readv process_vm_writev pthread_setaffinity_np pthread_setschedparam ptrace
    sched_setaffinity syscall timer_create unshare
"""
# By agent/own_memory.c and agent/own_calls.c.
AGENT_REPLACES = """
    malloc calloc realloc free strdup
    syscall access close fcntl fgetxattr fstatat ftruncate getcwd getegid geteuid getgid getpid getrlimit
    getuid madvise open pread process_vm_readv read readlink realpath stat
"""
# By agent/memory.c.
AGENT_READS_IN_PLACE = "remote_read_some remote_read_all memory_begin memory_at memory_in_heap"
AGENT_FLAGS = [
    "-fno-plt",
    "-ffunction-sections",
    "-Wl,--gc-sections,--build-id,--entry=agent_attach,-z,now,-z,nodelete",
    "-U_FORTIFY_SOURCE",  # or the calls below would go by other names
    *(f"-Wl,--wrap={name}" for name in f"{AGENT_REPLACES} {AGENT_READS_IN_PLACE}".split()),
    "-Wl,--no-as-needed,-ldl",
]
# Before 2.34, glibc had these in libraries of their own. The agent is linked against stand-ins for those,
# so it asks for no version of them, and one copy loads into programs with any glibc from 2.28.
MOVED_INTO_LIBC = {
    "libdl.so.2": "dladdr dladdr1 dlsym",
    "libpthread.so.0": "pthread_attr_getstack pthread_create pthread_detach pthread_getattr_np "
    "pthread_key_create pthread_setspecific",
}
MACHINE = sysconfig.get_platform().rpartition("-")[2]  # _PYTHON_HOST_PLATFORM sets it, to cross-compile
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")


def sources(*folders: str) -> list[str]:
    """The C files of some folders, with the architecture's files."""
    patterns = ["*.c", f"arch/{MACHINE}.c"]
    return sorted(path for folder in folders for end in patterns for path in glob(f"{NATIVE}/{folder}/{end}"))


def agent_sources() -> list[str]:
    """The agent looks at no asyncio task."""
    unused = ("walk/python_objects.c", "walk/asyncio_chain.c", "walk/asyncio_list.c")
    unused += (
        "seccomp/recorder.c",
        "walk/frame_objects_tasks.c",
        "walk/jit.c",
        "walk/threading.c",
        "walk/greenlet_list.c",
        "walk/greenlet_chain.c",
    )
    features = [f"agent/{entry.name}" for entry in os.scandir(f"{NATIVE}/agent") if entry.name != "arch"]
    folders = ("base", "walk", "preload", "scan", "seccomp", "agent", *features)
    used = [path for path in sources(*folders) if not path.endswith(unused)]
    return [*used, f"{NATIVE}/ptrace/calls.c"]


def python_flags() -> list[str]:
    """Asked for only when compiling, so that making a source archive needs no headers."""
    folders = [sysconfig.get_path("include"), sysconfig.get_path("platinclude")]
    if not os.path.exists(os.path.join(folders[0], "Python.h")):
        python = f"python{sysconfig.get_python_version()}"
        raise PlatformError(
            f"pyprof needs Python's headers, and {folders[0]} has no Python.h. Install {python}-dev "
            "(Debian, Ubuntu) or python3-devel (Fedora, RHEL, SUSE), and try again."
        )
    return [f"-I{folder}" for folder in folders] + ["-DPy_LIMITED_API=0x030B0000"] * STABLE_ABI


def compile_command(files: list[str], flags: list[str], output: str) -> list[str]:
    compiler, users_flags = os.environ.get("CC", "gcc").split(), os.environ.get("CFLAGS", "").split()
    return [*compiler, *FLAGS, *flags, *users_flags, f"-I{NATIVE}", *files, "-o", output]


class BuildNative(build_ext):
    """Links a plain shared library or an executable where setuptools would link a Python module."""

    def get_ext_filename(self, fullname: str) -> str:
        *package, name = fullname.split(".")
        if name not in FILE_NAMES:
            return super().get_ext_filename(fullname)
        return os.path.join(*package, FILE_NAMES[name])

    def build_extension(self, ext: Extension) -> None:
        output = self.get_ext_fullpath(ext.name)
        os.makedirs(os.path.dirname(output), exist_ok=True)
        flags = [*ext.extra_compile_args, *(python_flags() if ext.name == "pyprof._spans" else ())]
        if ext.name.endswith("libagent"):
            flags[:0] = self.stand_ins()
        self.spawn(compile_command(ext.sources, flags, output))

    def stand_ins(self) -> list[str]:
        """Builds the libraries of MOVED_INTO_LIBC. Gives the flags that link them."""
        folder = os.path.join(self.build_temp, "stand-ins")
        os.makedirs(folder, exist_ok=True)
        for library, names in MOVED_INTO_LIBC.items():
            path = os.path.join(folder, library)
            with open(f"{path}.c", "w") as source:
                source.writelines(f"void {name}(void) {{}}\n" for name in names.split())
            flags = ["-shared", "-fPIC", "-nostdlib", "-fvisibility=default", f"-Wl,-soname,{library}"]
            self.spawn(compile_command([f"{path}.c"], flags, path))
        return [f"-L{folder}", "-Wl,--no-as-needed", *(f"-l:{library}" for library in MOVED_INTO_LIBC)]

    def run(self) -> None:
        if "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or ""):
            raise PlatformError(
                "pyprof needs glibc, and this system has musl: install it on the host or in a container with "
                "glibc, from where it can sample the programs here."
            )
        super().run()


class BuildLauncher(Command):
    """Compiles the `pyprof` command, where setuptools would copy scripts."""

    def initialize_options(self) -> None:
        self.build_dir = self.executable = self.force = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def get_source_files(self) -> list[str]:
        return self.distribution.scripts

    def run(self) -> None:
        os.makedirs(self.build_dir, exist_ok=True)
        self.spawn(compile_command(self.get_source_files(), [], os.path.join(self.build_dir, "pyprof")))


setup(
    ext_modules=[
        Extension(
            "pyprof.native.libsampler",
            sources("base", "walk", "ptrace", "scan", "seccomp", "sampler", "sampler/*", "guard", "inject"),
            extra_compile_args=[
                *SHARED,
                *(f"-Wl,--wrap={name}" for name in SAMPLER_GUARDS.split()),
                "-Wl,--no-as-needed,-lrt,-ldl",
            ],
        ),
        Extension("pyprof.native.libagent", agent_sources(), extra_compile_args=[*SHARED, *AGENT_FLAGS]),
        Extension("pyprof.native.gate", sources("gate", "preload")),
        Extension("pyprof.native.probe", sources("probe"), extra_compile_args=["-fPIC", "-r", "-nostdlib"]),
        Extension(
            "pyprof._spans",
            sources("spans"),
            extra_compile_args=[
                "-shared",
                "-fPIC",
                "-pthread",
                "-fno-plt",
                "-Isrc/pyprof/include",
                "-Wl,--no-as-needed,-ldl",
            ],
            py_limited_api=STABLE_ABI,
        ),
    ],
    scripts=sources("launcher"),
    cmdclass={"build_ext": BuildNative, "build_scripts": BuildLauncher},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
)
