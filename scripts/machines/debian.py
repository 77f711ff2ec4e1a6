"""Fetches packages of any Debian release and architecture, from the mirror that this machine's apt uses."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pyprof-ci" / "machines"
RELEASES = {"5.10": "bullseye", "6.1": "bookworm"}
"""The release of Debian that has each version of Linux."""
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def mirror() -> str:
    fields = "$(REPO_URI)"
    found = _output("apt-get", "indextargets", "--format", fields, "Label: Debian", "Identifier: Packages")
    if not found:
        raise SystemExit("apt knows no mirror of Debian. Run apt-get update, on Debian.")
    return found.split()[0]


@dataclass(frozen=True)
class Archive:
    """apt with a state of its own, so that the machine's sources and packages stay as they are."""

    state: Path
    architecture: str

    def apt(self, program: str, *arguments: str, folder: Path | None = None) -> str:
        settings = {
            "Dir::Etc::SourceList": self.state / "sources.list",
            "Dir::Etc::SourceParts": self.state / "none",
            "Dir::State::Lists": self.state / "lists",
            "Dir::State::Status": self.state / "status",
            "Dir::Cache": self.state,
            "APT::Architecture": self.architecture,
            "APT::Architectures": self.architecture,
            "Acquire::Languages": "none",
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        return _output(program, "-qq", *options, *arguments, folder=folder)

    def unpack(self, packages: list[str], into: Path) -> None:
        """Without their dependencies, and without running their scripts."""
        with tempfile.TemporaryDirectory() as downloads:
            os.chmod(downloads, 0o777)  # apt downloads as a user of its own.
            self.apt("apt-get", "download", *packages, folder=Path(downloads))
            for package in Path(downloads).glob("*.deb"):
                subprocess.run(["dpkg-deb", "--extract", package, into], check=True)


@contextmanager
def archive(release: str, architecture: str) -> Iterator[Archive]:
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder)
        state.chmod(0o755)
        for name in ("none", "lists"):
            (state / name).mkdir()
        (state / "status").touch()
        (state / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror()} {release} main\n")
        opened = Archive(state, architecture)
        opened.apt("apt-get", "update", "--error-on=any")
        yield opened


def kernel(version: str, architecture: str) -> Path:
    """A folder with Debian's kernel, its modules, and a static busybox."""

    def fetch(folder: Path) -> None:
        with archive(RELEASES[version], architecture) as source:
            needs = source.apt("apt-cache", "depends", f"linux-image-{architecture}")
            source.unpack([*re.findall(r"Depends: (linux-image-\d\S+)", needs), "busybox-static"], folder)

    return cached(f"linux-{version}-{architecture}", fetch)


def userland(release: str, architecture: str, packages: list[str], root: Path) -> None:
    """Unpacks the packages with all that they depend on. None of their scripts is run."""
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    with archive(release, architecture) as source:
        source.apt("apt-get", "install", "--download-only", "--no-install-recommends", "--yes", *packages)
        for package in (source.state / "archives").glob("*.deb"):
            files = subprocess.run(
                ["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE, check=True
            )
            subprocess.run(
                ["tar", "-x", "--keep-directory-symlink", "-C", root], input=files.stdout, check=True
            )


def qemu(package: str) -> Path:
    """A folder with a newer QEMU than Debian 12's, under which several CPUs can share an instruction count.

    It uses the libraries that Debian's own package of that name has installed.
    """

    def fetch(folder: Path) -> None:
        with archive("bookworm-backports", _output("dpkg", "--print-architecture").strip()) as source:
            source.unpack([package, "qemu-system-data"], folder)

    return cached(package, fetch)


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder that is filled once, and is there only when it is whole."""
    folder = CACHE / name
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            fill(Path(work, name))
            Path(work, name).rename(folder)
    return folder


def _output(*command: str, folder: Path | None = None) -> str:
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
