"""The rules on CPU time."""

from pyprof.analysis.call_tree import COLLECTING, OWN_WORK
from pyprof.bundle.model import Frame, Image, Role
from support.bundles import CPYTHON, native, py
from support.rule_cases.registry import LOADS, MAIN, PARSE, WAITING, case, spread

IMPORT = py("_find_and_load", 9, "<frozen importlib._bootstrap>")


@case("hot-spot", ("timeprofiler",), (61, 39), [(14, 86), (49, 0)], "61% of CPU time is parse, line 40")
def _(made, counts):
    made.sample(counts[0], MAIN, PARSE, LOADS, native("scan"))
    spread(made, counts[1])


@case("own-work", ("timeprofiler",), 30, [24], "30% of CPU time is pyprof's own work")
def _(made, samples):
    made.sample(samples, Frame(OWN_WORK))
    spread(made, 100 - samples)


@case("importing", ("timeprofiler",), 30, [24], "30% of CPU time goes to importing modules")
def _(made, samples):
    made.sample(samples, MAIN, IMPORT, LOADS, IMPORT, LOADS)
    spread(made, 100 - samples)


@case("shutting-down", ("timeprofiler",), 150, [120], "30% of CPU time goes to the interpreter's shutdown")
def _(made, samples):
    made.sample(samples, native("Py_FinalizeEx", CPYTHON))
    spread(made, 500 - samples)


@case("hot-branch", ("timeprofiler",), (50, 10), [(30, 10), (50, 1)], "50% of CPU time is under parse")
def _(made, spread_over):
    samples, functions = spread_over
    for number in range(samples):
        made.sample(1, MAIN, py("load"), PARSE, py(f"step{number % functions}"))
    spread(made, 100 - samples)


@case("hot-package", ("timeprofiler",), [LOADS], [[MAIN, LOADS]], "60% of CPU time is in json")
def _(made, frames):
    made.sample(60, *frames)
    spread(made, 40)


@case(
    "spinning",
    ("timeprofiler",),
    ["blas_thread_server"],
    [["blas_thread_server", "dgemm_kernel"]],
    "30% of CPU time is idle threads spinning, most in libopenblas.so",
)
def _(made, names):
    made.writer.put_image(blas := Image(9, "/usr/lib/libopenblas.so", "ee", Role.PLAIN))
    made.sample(300, *(native(name, blas) for name in names))
    spread(made, 700)


@case("collecting", WAITING, 200, [90], "20% of CPU time is garbage collection")
def _(made, samples):
    made.process(0, python_version="3.12.0")
    made.sample(samples, MAIN, Frame(COLLECTING))
    made.sample(1000 - samples, MAIN)
