"""-calls: the agent counts and times every call."""

from pyprof.descriptor import Descriptor, Part

CALLS = Descriptor(
    "calls",
    "Exact counts and times of every call, in Python or with -finstrument-functions",
    recorder=Part(f"{__name__}.record.instrument:Calls"),
    needs_target=True,
    copied_now_and_then=True,
    slows_target=True,
    tables=("call_sites", "call_costs"),
    counts=("calls",),
    instead_of_samples="Its counted calls have no stacks: pyprof grind --mode=profile gives their graph.",
    summary=Part(f"{__name__}.summary:Calls", 40),
    findings=Part(f"{__name__}.findings:RULES", 90),
    json=Part(f"{__name__}.json:add", 60),
    compare=Part(f"{__name__}.compare:tables"),
    page=Part(f"{__name__}.page:add", 40),
)
