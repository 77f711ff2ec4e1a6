"""What a metric's values count."""

from enum import StrEnum


class Unit(StrEnum):
    SAMPLES = "samples"
    """Each stands for the recording's interval."""
    BYTES = "bytes"
    COUNT = "count"
