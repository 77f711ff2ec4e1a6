"""Where the build leaves the compiled C."""

from pathlib import Path

GATE = Path(__file__).with_name("pyprof-gate")
SAMPLER = Path(__file__).with_name("libsampler.so")
AGENT = Path(__file__).with_name("libagent.so")
PROBE = Path(__file__).with_name("pyprof-probe.o")
