"""Where a command's result goes: stdout, or the file that the user named."""

import contextlib
import errno
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from pyprof.cli.messages import printable_lines, shell_line
from pyprof.cli.parsing import Invocation
from pyprof.errors import PyprofError, UsageError

_STANDARD_NAMES = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}
_DESCRIPTOR_NAME = re.compile("/(?:dev|proc/self)/fd/([0-9]{1,9})")


@contextlib.contextmanager
def opened(path: Path | None = None) -> Iterator[BinaryIO]:
    """Fails at once if the place is unwritable. A regular file changes only when the block succeeds.

    A reader that goes away, as `head` does, ends the block quietly.
    """
    try:
        with _open(path or Path("-")) as file:
            yield file
    except BrokenPipeError:
        pass
    except OSError as error:
        if path is None:
            raise PyprofError(f"cannot write to stdout: {error.strerror}.") from error
        raise PyprofError(
            f"cannot write {shell_line([path])}: {error.strerror}. Choose another file."
        ) from error


def print_texts(texts: Iterable[str]) -> None:
    """Prints on stdout, with an empty line between one text and the next."""
    with opened() as out:
        for position, text in enumerate(texts):
            out.write(b"\n" * (position > 0) + printable_lines(text).encode())


def is_file_name(path: Path) -> bool:
    """Whether it is anything but a name for one of pyprof's own descriptors."""
    return str(path) not in _STANDARD_NAMES and not _DESCRIPTOR_NAME.fullmatch(str(path))


def _open(path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    numbered = _DESCRIPTOR_NAME.fullmatch(str(path))
    if descriptor := int(numbered[1]) if numbered else _STANDARD_NAMES.get(str(path)):
        if descriptor == 1 and sys.stdout is None:
            raise OSError(errno.EBADF, "it is closed")
        return open(descriptor, "wb", closefd=False)
    return _open_file(path)


def _open_file(path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    # Imported only now, since a dump, which is in a hurry, writes no file.
    from pyprof.bundle.directory import refuse_foreign_links
    from pyprof.bundle.housekeeping import replacing

    refuse_foreign_links(path.parent)
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        os.umask(umask := os.umask(0o077))
        return replacing(path, 0o666 & ~umask)
    if stat.S_ISLNK(mode):
        raise OSError(errno.ELOOP, "it is a symbolic link, which pyprof does not write through")
    descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NOCTTY)
    if not stat.S_ISREG(mode):
        return open(descriptor, "wb")
    # A rename would replace even a read-only file. Opening it has shown that it is not one.
    os.close(descriptor)
    return replacing(path, mode & 0o777)


def refuse_overwriting(invocation: Invocation) -> None:
    """Refuses an output that would take the place of an input, or of a file of any bundle."""
    from pyprof.bundle import directory

    output: Path = invocation.values["output"]
    if str(output) == "-":
        return
    if directory.is_part_of_bundle(Path(os.path.realpath(output))):
        raise UsageError(f"{shell_line([output])} is a file of a bundle. Write to another file.")
    for source in _input_files(invocation):
        with contextlib.suppress(OSError):
            if output.is_file() and output.samefile(source):
                raise UsageError(
                    f"{shell_line([output])} is an input of this command. Write to another file."
                )


def _input_files(invocation: Invocation) -> Iterator[Path]:
    import glob

    from pyprof.bundle import directory

    if "image" in invocation.values:
        yield Path(invocation.values["image"])
    for operand in invocation.operands:
        if operand == "-":
            yield Path("/dev/stdin")
        elif isinstance(operand, Path):
            for path in {operand, *map(Path, glob.glob(str(operand)))}:
                yield path
                # A bundle's file can be a link to one outside it.
                with contextlib.suppress(OSError):
                    yield from filter(directory.is_part_of_bundle, list(path.iterdir()))
