"""What `pyprof.open` gives: see docs/reading.md. The modules of this package are private."""

from pyprof.bundle.model import Process, Thread
from pyprof.errors import PyprofError
from pyprof.reading.profile import Frame, FunctionValue, LineValue, Profile, StackValue
from pyprof.reading.recording import Recording

__all__ = [
    "Frame",
    "FunctionValue",
    "LineValue",
    "Process",
    "Profile",
    "PyprofError",
    "Recording",
    "StackValue",
    "Thread",
]
