"""pyprof --clean[=all]"""

import shutil
from collections.abc import Callable
from pathlib import Path

from pyprof.bundle import directory, housekeeping
from pyprof.cli.messages import counted, say, shell_line
from pyprof.cli.parsing import Invocation
from pyprof.cli.values import ALL
from pyprof.errors import PyprofError


def run(invocation: Invocation) -> int:
    folder = invocation.values.get("directory", Path())
    with_bundles = invocation.values["what"] == ALL
    try:
        files = housekeeping.per_process_files(folder)
        bundles = list(filter(_is_finished, housekeeping.bundles(folder))) if with_bundles else []
    except OSError as error:
        raise PyprofError(f"cannot read {shell_line([folder])}: {error.strerror}. Check -d.") from error
    files_gone = sum(_remove(path, Path.unlink) for path in files)
    bundles_gone = sum(_remove(path, shutil.rmtree) for path in bundles)
    also = f" and {counted(bundles_gone, 'bundle')}" if with_bundles else ""
    say(f"removed {counted(files_gone, 'file')}{also}.")
    return 0 if files_gone + bundles_gone == len(files) + len(bundles) else 1


def _is_finished(bundle: Path) -> bool:
    if directory.is_being_written(bundle):
        say(f"kept {shell_line([bundle])}, which is still being written.")
        return False
    return True


def _remove(path: Path, remove: Callable[[Path], None]) -> bool:
    try:
        remove(path)
    except FileNotFoundError:
        pass
    except OSError as error:
        say(f"cannot remove {shell_line([path])}: {error.strerror or error}.")
        return False
    return True
