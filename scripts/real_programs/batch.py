"""Programs that run to their end: a NumPy and pandas job, and a build."""

import hashlib
from pathlib import Path

from real_programs.running import WORKLOADS, CheckError, Program, Run, tool

NATIVE = WORKLOADS.parents[1] / "src/pyprof/native"
MAKEFILE = """\
VPATH := {native}
OBJECTS := $(patsubst $(VPATH)/%.c,%.o,$(wildcard $(VPATH)/base/*.c $(VPATH)/walk/*.c))
libwalk.so: $(OBJECTS) libwalk.a
\tgcc -shared $(OBJECTS) -o $@
libwalk.a: $(OBJECTS)
\tar rcsD $@ $^
%.o: %.c
\tmkdir -p $(@D) && gcc -O2 -g -fPIC -D_GNU_SOURCE -fdebug-prefix-map=$(CURDIR)=. -I$(VPATH) -c $< -o $@
"""


def pandas_job(run: Run) -> dict[str, str]:
    status = run.to_its_end([run.python, str(WORKLOADS / "sales.py")])
    _require_success(run, status)
    return {"exit status": status} | dict(line.split(": ") for line in run.log("run.out").splitlines())


def build(run: Run) -> dict[str, str]:
    (run.folder / "Makefile").write_text(MAKEFILE.format(native=NATIVE))
    status = run.to_its_end([tool("make"), "-j4"])
    _require_success(run, status)
    made = [*run.folder.glob("*/*.o"), *run.folder.glob("libwalk.*")]
    return {"exit status": status} | {str(path.relative_to(run.folder)): _digest(path) for path in made}


def _require_success(run: Run, status: str) -> None:
    if run.way == "without" and status != "0":
        raise CheckError(f"it fails without pyprof: {run.log('run.err')[-300:]}")


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


PROGRAMS = [Program("pandas", pandas_job), Program("make", build)]
