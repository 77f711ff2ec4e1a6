"""Runs pyprof as a user without privileges, from a copy that this user can read."""

import copy
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import pyprof
from support.puppets import needs
from support.running import PROGRAMS

PYTHON = "/usr/bin/python3"
NOBODY = 65534


def _copy_distributions(requirements, into, seen):
    for requirement in requirements:
        name = re.match(r"[\w.-]+", requirement)[0]
        if name in seen or "extra ==" in requirement:
            continue
        seen.add(name)
        try:
            distribution = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:  # It is for another platform.
            continue
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            source = Path(distribution.locate_file(top))
            if not (into / top).exists():
                (shutil.copytree if source.is_dir() else shutil.copy)(source, into / top)
        _copy_distributions(distribution.requires or (), into, seen)


class Nobody:
    """`home` holds the package, the test programs, and a directory for each test."""

    def __init__(self, home):
        self.home = home
        self.prefix, self.python = [], sys.executable
        packages = home / "packages"
        if os.geteuid() == 0:
            self.prefix = needs("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
            self.python = self._readable_python()
        self.prefix += ["env", f"PYTHONPATH={packages}", "PATH=/usr/bin:/bin", f"HOME={home}"]
        if not packages.exists():
            self._install(home, packages)

    @staticmethod
    def _install(home, packages):
        shutil.copytree(PROGRAMS, home / "programs")
        shutil.copytree(Path(pyprof.__file__).parent, packages / "pyprof")
        if os.geteuid() == 0:
            project = tomllib.loads((PROGRAMS.parent.parent / "pyproject.toml").read_text())["project"]
            _copy_distributions(project["dependencies"], packages, set())
        for name in ("deny", "fragile"):
            subprocess.run(["gcc", "-O2", "-pthread", PROGRAMS / f"{name}.c", "-o", home / name], check=True)
        subprocess.run(["chmod", "-R", "a+rX", home], check=True)

    def _readable_python(self):
        """Of the version that the dependencies were installed for."""
        check = f"import sys, sqlite3; sys.exit(sys.version_info[:2] != {sys.version_info[:2]})"
        for python in (PYTHON, os.path.realpath(sys.executable)):
            if not subprocess.run([*self.prefix, "env", python, "-c", check], capture_output=True).returncode:
                return python
        pytest.skip("this machine has no Python of the tests' version that the user nobody can run")

    def as_another(self, number=2):
        """For a test that uses up what the kernel allows each user."""
        other = copy.copy(self)
        other.prefix = [re.sub(r"id=\d+", f"id={NOBODY - number}", word) for word in self.prefix]
        return other

    def command(self, *arguments, deny=None, prefix=()):
        wrapper = [self.home / "deny", deny] if deny else []
        return list(map(str, [*self.prefix, *prefix, *wrapper, self.python, "-m", "pyprof", *arguments]))

    def pyprof(self, *arguments, status=0, **options):
        done = subprocess.run(self.command(*arguments, **options), capture_output=True, text=True, timeout=90)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def fragile(self, *arguments, deny="perf_event_open", status=0):
        """What that program printed last, under pyprof in a container that leaves only ptrace."""
        done = self.pyprof(
            "-o", "out", self.home / "fragile", *arguments, deny=f"{deny},cpu_timers", status=status
        )
        return json.loads(done.stdout.splitlines()[-1]) if done.stdout else None

    def waiter(self, scenario):
        return [self.python, "-S", self.home / "programs" / "waiter.py", scenario]
