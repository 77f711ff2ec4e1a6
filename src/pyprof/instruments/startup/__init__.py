"""Imports, and the interpreter's start-up and shutdown, as the samples of -timeprofiler show them."""

from pyprof.descriptor import Descriptor, Part

START_UP = Descriptor(
    "startup",
    summary=Part(f"{__name__}.summary:StartUp", 25),
    findings=Part(f"{__name__}.findings:RULES", 15),
    json=Part(f"{__name__}.json:add", 15),
)
