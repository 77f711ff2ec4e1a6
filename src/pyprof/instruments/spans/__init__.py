"""-spans: the phases that a program marks. The API that it marks them with is pyprof.spans."""

from pyprof.descriptor import Descriptor, Part

SPANS = Descriptor(
    "spans",
    "The phases that a program marks with pyprof.scope or PYPROF_SCOPE",
    recorder=Part(f"{__name__}.record.instrument:Spans"),
    in_bare_launch=True,
    tables=("spans", "span_gaps", "span_owners"),
    silent_without=("spans", "span_gaps"),
    summary=Part(f"{__name__}.summary:Spans", 100),
    findings=Part(f"{__name__}.findings:RULES", 60),
    json=Part(f"{__name__}.json:add", 120),
    chrome=Part(f"{__name__}.chrome:add", 10),
    page=Part(f"{__name__}.page:add", 80),
    page_tracks=Part(f"{__name__}.page:want_tracks"),
)
