"""Where the scripts find the pyprof of this Python, and their workloads."""

import sysconfig
from pathlib import Path

PYPROF = str(Path(sysconfig.get_path("scripts")) / "pyprof")
WORKLOADS = Path(__file__).absolute().parent / "workloads"
