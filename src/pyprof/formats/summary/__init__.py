"""The text summaries: one per process, and a headline for the whole recording. See docs/summaries.md."""

from pyprof.formats.summary.summaries import Summaries

__all__ = ["Summaries"]
