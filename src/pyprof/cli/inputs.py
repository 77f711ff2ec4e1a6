"""The inputs of a command that sums several."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from pyprof.bundle.reader import Bundle
from pyprof.cli.messages import shell_line
from pyprof.errors import PyprofError
from pyprof.formats.caveats import caveats


def expanded(operands: Iterable[Path]) -> list[Path]:
    """Expands the wildcards that the shell left. A name that exists is taken as it is."""
    paths = []
    for operand in operands:
        if os.path.lexists(operand) or glob.escape(str(operand)) == str(operand):
            paths.append(operand)
        elif matches := sorted(glob.glob(str(operand))):
            paths += map(Path, matches)
        else:
            raise PyprofError(
                f"nothing matches {shell_line([operand])}. Check the pattern and the directory."
            )
    return paths


def named_caveats(bundle: Bundle) -> list[str]:
    return [f"{shell_line([bundle.path])}: {caveat}" for caveat in caveats(bundle)]
