"""Debian's arm64 userland, and pyprof cross-compiled for it. No program of either runs on the host."""

import compileall
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from machines import debian

PROJECT = Path(__file__).absolute().parents[2]
ENVIRONMENT = PROJECT / "build/arm64"
"""A virtual environment of the guest's Python, which is the same version as the host's."""
_PACKAGES = ["python3", "bash", "dash", "grep", "sed", "mawk", "mount", "procps", "g++"]
_FOR_MPI = ["libmpich12"]
_FOR_TESTS = ["hypothesis", "pytest", "pytest-timeout"]
_SITE = "lib/python3.11/site-packages"
_SCRIPT = "import sys\nfrom pyprof.cli.main import from_launcher\nsys.exit(from_launcher())\n"


def root() -> Path:
    def fetch(folder: Path) -> None:
        debian.userland("bookworm", "arm64", [*_PACKAGES, *_FOR_MPI, "coreutils", "util-linux"], folder)
        (folder / "usr/bin/awk").symlink_to("mawk")
        compileall.compile_dir(folder / "usr/lib/python3.11", quiet=2, stripdir=str(folder), prependdir="/")

    return debian.cached("userland-bookworm-arm64", fetch)


def install() -> None:
    """Fills ENVIRONMENT, with the project as it is now."""
    if sys.version_info[:2] != (3, 11):
        raise SystemExit("The arm64 guest has Python 3.11, and its bytecode is made here. Use that version.")
    site, programs = ENVIRONMENT / _SITE, ENVIRONMENT / "bin"
    if not (ENVIRONMENT / "pyvenv.cfg").exists():
        _install_dependencies(site, programs)
    shutil.rmtree(site / "pyprof", ignore_errors=True)
    shutil.copytree(PROJECT / "src/pyprof", site / "pyprof", ignore=shutil.ignore_patterns("*.so"))
    built = ENVIRONMENT / "built"
    subprocess.run(
        [PROJECT / "scripts/cross-build", built], env=os.environ | {"PYTHON": sys.executable}, check=True
    )
    shutil.copytree(built / "pyprof", site / "pyprof", dirs_exist_ok=True)
    launcher = PROJECT / "src/pyprof/native/launcher/launcher.c"
    subprocess.run(
        ["aarch64-linux-gnu-gcc", "-O2", "-D_GNU_SOURCE", "-o", programs / "pyprof", launcher], check=True
    )
    (programs / "_pyprof_main").write_text(f"#!{programs}/python\n{_SCRIPT}")
    (programs / "_pyprof_main").chmod(0o755)


def mpi_program() -> Path | None:
    """It takes the host's header of MPICH, which is the same for both architectures."""
    headers, program = Path("/usr/include/x86_64-linux-gnu/mpich"), ENVIRONMENT / "bin/barriers"
    if not headers.exists():
        return None
    library = [f"{root()}/usr/lib/aarch64-linux-gnu/libmpich.so.12", "-Wl,--allow-shlib-undefined"]
    source = PROJECT / "scripts/machines/barriers.c"
    subprocess.run(["aarch64-linux-gnu-gcc", f"-I{headers}", source, *library, "-o", program], check=True)
    return program


def _install_dependencies(site: Path, programs: Path) -> None:
    shutil.rmtree(ENVIRONMENT, ignore_errors=True)
    wanted = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    platforms = [f"--platform={tag}_aarch64" for tag in ("manylinux_2_28", "manylinux2014")]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", *platforms]
    subprocess.run([*pip, "--target", site, *wanted, *_FOR_TESTS], check=True)
    (site / "bin").rename(programs)
    (site.parents[1] / "bin").symlink_to(programs)  # pip has noted them as there.
    (programs / "python").symlink_to("/usr/bin/python3")
    (ENVIRONMENT / "pyvenv.cfg").write_text("home = /usr/bin\n")
