"""Runs pyprof under a setting, and keeps all that it said for the host."""

import ast
import functools
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyprof
from machines.boot import RESULTS
from machines.setting import Setting
from pyprof.reading import Recording

PYPROF = Path(sys.executable).with_name("pyprof")
SUBJECT = Path(__file__).with_name("subject.py")


class WrongError(Exception):
    """pyprof failed, or did not give the known answer."""


class RefusedError(Exception):
    """pyprof said that it cannot, in these words."""


class WarnedError(RefusedError):
    """The same in a warning, since only the running program showed that pyprof cannot."""


def expect(is_true: object, otherwise: str) -> None:
    if not is_true:
        raise WrongError(otherwise)


def expect_near(what: str, found: float | None, known: float, share: float = 0) -> None:
    expect(abs((found or 0) - known) <= share * known, f"{what}: {found}, and not {known}")


@dataclass(frozen=True)
class Run:
    folder: Path
    output: str

    @functools.cached_property
    def bundle(self) -> Recording:
        return pyprof.open(self.folder / "out.dtps")

    def known(self, name: str) -> float:
        """What the subject said of itself."""
        return float(ast.literal_eval(self.output)[name])

    def value(self, query: str) -> Any:
        rows = self.bundle.query(query)
        return next(iter(rows[0].values())) if rows else None

    def under(self, function: str, metric: str = "cpu") -> int:
        return sum(row.total for row in self.bundle.profile(metric).functions() if row.function == function)


def new_folder(parent: Path | None = None) -> Path:
    folder = Path(tempfile.mkdtemp(dir=parent))
    folder.chmod(0o777)
    return folder


def run(setting: Setting, *arguments: str | Path, statuses: tuple[int, ...] = (0,)) -> Run:
    folder = new_folder()
    process = setting.start(PYPROF, *arguments, folder=folder)
    output, errors = process.communicate()
    with open(RESULTS / "log", "a") as log:
        command = " ".join(map(str, arguments))
        print(f"=== {folder.name} ({setting}) pyprof {command}\n{output}{errors}", file=log)
    shutil.copytree(folder, RESULTS / folder.name, copy_function=shutil.copyfile)
    expect("Traceback" not in errors, errors)
    if process.returncode in statuses:
        return Run(folder, output)
    expect(process.returncode == 1 and not output, f"status {process.returncode}: {errors}")
    raise RefusedError(" ".join(errors.split()))


@functools.cache
def record(setting: Setting, *arguments: str | Path) -> Run:
    return run(setting, "-o", "out", *arguments)


def subject(*arguments: str) -> tuple[str | Path, ...]:
    """On Debian's Python if there is one: it is optimised, and has no debug information to index."""
    return (shutil.which("python3") or sys.executable, "-S", SUBJECT, *arguments)


@contextmanager
def served(setting: Setting) -> Iterator[str]:
    """The pid of a running subject, which is no child of pyprof's. It must end well."""
    process = setting.start(*subject("serve"), folder=new_folder())
    assert process.stdout
    process.stdout.readline()
    try:
        yield str(process.pid)
    finally:
        errors = process.communicate()[1]
    expect(process.returncode == 0, f"the subject ended with {process.returncode}: {errors}")


@functools.cache
def doctor(setting: Setting) -> dict[str, str]:
    """What it refuses, each with its cause and remedy."""
    output = run(setting, "doctor", statuses=(0, 1)).output
    found = re.findall(r"^NO   (.{24}).*\n((?: {5}.*\n)+)", output, re.MULTILINE)
    return {name.strip(): " ".join(words.split()) for name, words in found}
