"""A bundle as a directory: naming it, making it, and knowing whether it is still being written."""

import contextlib
import errno
import fcntl
import itertools
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from pyprof.bundle.model import FORMAT_NAME, MANIFEST, RECORDER_SUFFIX, SUFFIX, Manifest
from pyprof.errors import PyprofError
from pyprof.text import printable

MARKS = "writing"
"""In a job's bundle, a folder with a file STATE.RANK.HOST for each rank that is not done."""
RECORDING_MARK = "recording"

_MOST_LINKS = 40
"""The kernel follows no more in one path."""
_SILENCE_SECONDS = 30
_POLL_SECONDS = 0.02
_MANIFEST_LIMIT_BYTES = 1 << 20
_RECORDER = re.compile(rf"recorder-([0-9]{{1,9}}){re.escape(RECORDER_SUFFIX)}")


def local_time() -> str:
    """Now, as a manifest gives it."""
    return datetime.now().astimezone().isoformat(timespec="seconds")


def hand_over(descriptor: int) -> None:
    """Gives a file that root made to the user who ran sudo."""
    user, group = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    if os.geteuid() == 0 and user.isdecimal() and group.isdecimal():
        # Some file systems have no owners, and a user namespace may lack this one.
        with contextlib.suppress(OSError):
            os.fchown(descriptor, int(user), int(group))


def refuse_foreign_links(folder: Path) -> None:
    """As root, raises OSError if the path leads through a link that another user made, and so could aim."""
    if os.geteuid() != 0:
        return
    trusted = {"0", os.environ.get("SUDO_UID")}
    reached, ahead, links = Path(), list(folder.parts), 0
    while ahead and links < _MOST_LINKS:
        step = reached / ahead.pop(0)
        if not step.is_symlink():
            reached = step
        elif str(step.lstat().st_uid) in trusted:
            ahead[:0], links = step.readlink().parts, links + 1
        else:
            why = f"{printable(str(step))} is another user's symbolic link, which root does not follow"
            raise OSError(errno.ELOOP, why)


def create_private(path: Path) -> int:
    """Opens a new file that only its owner can read. It never writes through a link."""
    refuse_foreign_links(path.parent)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    hand_over(descriptor)
    return descriptor


def manifest_fields(bundle: Path) -> dict[str, object] | None:
    """What the manifest says, or None if this is not a bundle that pyprof wrote."""
    try:
        if not (bundle / MANIFEST).is_file():
            return None
        with open(bundle / MANIFEST, "rb") as file:
            fields = json.loads(file.read(_MANIFEST_LIMIT_BYTES))
    except (OSError, ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) and fields.get("format") == FORMAT_NAME else None


def recorder_path(bundle: Path, number: int) -> Path:
    """The number is the rank, where each rank has a recorder, and otherwise 0."""
    return bundle / f"recorder-{number}{RECORDER_SUFFIX}"


def recorder_paths(bundle: Path) -> list[Path]:
    """In numeric order."""
    named = filter(None, map(_RECORDER.fullmatch, os.listdir(bundle)))
    return [bundle / name[0] for name in sorted(named, key=lambda name: int(name[1]))]


def is_part_of_bundle(path: Path) -> bool:
    """Whether a bundle, even a damaged one, has a file of this name or would read one as its own."""
    folder = path.parent.parent if path.parent.name == MARKS else path.parent
    is_reserved = folder != path.parent or path.name in (MANIFEST, MARKS) or _RECORDER.match(path.name)
    try:
        return bool(is_reserved and (manifest_fields(folder) is not None or recorder_paths(folder)))
    except OSError:
        return False


def is_being_written(bundle: Path) -> bool:
    """A recorder holds a shared lock on the directory, which the kernel lets go when it dies."""
    if _is_written_from_afar(bundle):
        return True
    with opened_folder(bundle) as descriptor:
        return is_locked_by_another(descriptor)


def is_locked_by_another(descriptor: int) -> bool:
    """Takes the lock if it is free. On a file system without locks, nobody has it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextlib.contextmanager
def opened_folder(path: Path, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def host_name() -> str:
    return os.uname().nodename.replace("/", "_")


def _is_written_from_afar(bundle: Path) -> bool:
    """A network file system keeps a directory's locks to one host. Ranks on the others show by writing."""
    for mark in (bundle / MARKS).glob(f"{RECORDING_MARK}.*.*"):
        _, rank, host = mark.name.split(".", 2)
        with contextlib.suppress(OSError, ValueError):
            written = os.stat(f"{recorder_path(bundle, int(rank))}-wal").st_mtime
            if host != host_name() and time.time() - written < _SILENCE_SECONDS:
                return True
    return False


class NewBundle(NamedTuple):
    path: Path
    moved_aside: Path | None
    """Where the bundle that had this name is now."""
    is_first: bool = True
    """False for a rank that found its job's bundle there already."""


@contextlib.contextmanager
def create(folder: Path, basename: str, timestamp: bool, manifest: Manifest) -> Iterator[NewBundle]:
    """Makes a bundle, and marks it as being written until the block ends.

    A name that another recording is still writing is left alone: this one takes a timestamped name.
    """
    with contextlib.ExitStack() as held:
        with writing_in(folder):
            make_folders(folder)
            path, moved_aside = folder / f"{basename}{SUFFIX}", None
            if not timestamp and os.path.lexists(path) and not (path.is_dir() and is_being_written(path)):
                moved_aside = _move_aside(path, basename)
            names = _timestamped(folder, basename, datetime.fromisoformat(manifest.created))
            path = next(filter(claim, names if timestamp else itertools.chain([path], names)))
            hand_over(held.enter_context(being_written(path)))
            fields = {key: value for key, value in manifest._asdict().items() if value is not None}
            with open(create_private(path / MANIFEST), "w") as file:
                print(json.dumps({"format": FORMAT_NAME, **fields}, indent=2), file=file)
        yield NewBundle(path, moved_aside)


@contextlib.contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PyprofError(
            f"cannot write a bundle in {folder}: {error.strerror}. Choose another place with -d, "
            "or another name with -o."
        ) from error


@contextlib.contextmanager
def being_written(bundle: Path) -> Iterator[int]:
    with opened_folder(bundle, os.O_NOFOLLOW) as descriptor:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield descriptor


def make_folders(folder: Path) -> None:
    refuse_foreign_links(folder)
    for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        missing.mkdir(exist_ok=True)
        with opened_folder(missing, os.O_NOFOLLOW) as descriptor:
            hand_over(descriptor)


def claim(path: Path) -> bool:
    try:
        path.mkdir(0o700)
    except FileExistsError:
        return False
    return True


def _timestamped(folder: Path, basename: str, moment: datetime) -> Iterator[Path]:
    stem = f"{basename}.{moment:%Y%m%d-%H%M%S}"
    yield folder / f"{stem}{SUFFIX}"
    for number in itertools.count(2):
        yield folder / f"{stem}-{number}{SUFFIX}"


def _move_aside(path: Path, basename: str) -> Path:
    try:
        created = datetime.fromisoformat(str((manifest_fields(path) or {})["created"]))
    except (KeyError, ValueError):
        created = datetime.fromtimestamp(path.lstat().st_mtime)
    free = next(name for name in _timestamped(path.parent, basename, created) if not os.path.lexists(name))
    return path.rename(free)


def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
