"""Chrome's trace event JSON: a file per kind of track, listed in trace.py."""
