"""Checks that a path is a bundle that this release reads, and puts what is wrong with one into words."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from pyprof.bundle import directory
from pyprof.bundle.model import FORMAT_VERSION, MANIFEST, SUFFIX, Manifest
from pyprof.bundle.snapshot import DamageError
from pyprof.errors import PyprofError
from pyprof.text import printable


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.ProgrammingError:  # Ours, not the file's: reading after close, say.
        raise
    except (DamageError, sqlite3.Error, ValueError, OverflowError) as error:
        raise PyprofError(
            f"{_name(path)} is damaged: {printable(str(error))[:200]}. "
            "Copy the whole directory again, or make a new recording."
        ) from error
    except PermissionError as error:
        raise PyprofError(
            f"cannot read {_name(path)}: permission denied. A bundle is private to the user who recorded "
            "it: read it as that user, or have them share it with chmod -R a+rX."
        ) from error
    except OSError as error:
        raise PyprofError(f"cannot read {_name(path)}: {error.strerror}. Check the path.") from error


def read_manifest(path: Path) -> Manifest:
    if not path.exists():
        suffixed = Path(f"{path}{SUFFIX}")
        remedy = f"Did you mean {_name(suffixed)}?" if suffixed.is_dir() else f"Name a {SUFFIX} directory."
        raise PyprofError(f"{_name(path)} does not exist. {remedy}")
    fields = directory.manifest_fields(path)
    if fields is None:
        if (path / MANIFEST).is_file():
            require_readable(path / MANIFEST)
        if path.is_dir() and directory.recorder_paths(path):
            raise DamageError(f"{MANIFEST} is missing, or is not pyprof's")
        raise PyprofError(
            f"{_name(path)} is not a pyprof bundle. Name the {SUFFIX} directory that a recording wrote."
        )
    match fields:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise PyprofError(
                f"{_name(path)} is from a newer pyprof: its format version is {version}, and this one "
                f"reads up to {FORMAT_VERSION}. Upgrade pyprof."
            )
        case {
            "format_version": int(version),
            "pyprof_version": str(pyprof_version),
            "created": str(created),
            "mode": str(mode),
            "instruments": list(instruments),
            "options": list(options),
        } if version >= 1 and all(isinstance(name, str) for name in (*instruments, *options)):
            return Manifest(pyprof_version, created, mode, tuple(instruments), version, tuple(options))
    raise DamageError(f"{MANIFEST} lacks a field, or has one of the wrong type")


def require_readable(path: Path) -> None:
    """Does not open the file: closing it would release the locks that SQLite holds in this process."""
    if not os.access(path, os.R_OK, effective_ids=True):
        raise PermissionError


def _name(path: Path) -> str:
    return printable(str(path))
