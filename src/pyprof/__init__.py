"""A Linux profiler for Python and native programs. Importing this package loads nothing heavy."""

__version__ = "0.1.0"
