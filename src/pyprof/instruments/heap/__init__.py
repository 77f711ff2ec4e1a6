"""-allocations and -leaks: the agent watches the program's allocators."""

from pyprof.descriptor import Descriptor, Metric, Part, Unit

ALLOCATIONS = Descriptor(
    "allocations",
    "Which lines allocate memory, and what holds it at the peak and at the end",
    recorder=Part(f"{__name__}.record.instrument:Heap"),
    flags=("sample_bytes",),
    timed=True,
    needs_target=True,
    copied_now_and_then=True,
    slows_target=True,
    tables=(
        *("heaps", "heap_sites", "heap_levels", "heap_changes", "span_allocations"),
        *("rss_surveys", "rss_parts", "rss_sites"),
    ),
    metrics=(
        Metric("allocated", "Allocated", Unit.BYTES, Part(f"{__name__}.metrics:HeapBytes", 40)),
        Metric("peak", "Held at the peak", Unit.BYTES, Part(f"{__name__}.metrics:HeapBytes", 50)),
        Metric("held", "Held at the end", Unit.BYTES, Part(f"{__name__}.metrics:HeapBytes", 60)),
    ),
    summary=Part(f"{__name__}.summary:Allocations", 60),
    findings=Part(f"{__name__}.findings:ALLOCATION_RULES", 70),
    json=Part(f"{__name__}.json:add_allocations", 30),
    chrome=Part(f"{__name__}.chrome:add", 60),
    page=Part(f"{__name__}.page:add", 20),
)
LEAKS = Descriptor(
    "leaks",
    "The blocks that are lost, and the lines whose memory keeps growing",
    recorder=ALLOCATIONS.recorder,
    flags=ALLOCATIONS.flags,
    timed=True,
    needs_target=True,
    copied_now_and_then=True,
    slows_target=True,
    includes=(ALLOCATIONS.name,),
    tables=("heap_holders",),
    metrics=(Metric("lost", "Lost", Unit.BYTES, Part(f"{__name__}.metrics:HeapBytes", 70)),),
    summary=Part(f"{__name__}.summary:Leaks", 50),
    findings=Part(f"{__name__}.findings:LEAK_RULES", 80),
    json=Part(f"{__name__}.json:add_leaks", 40),
)
