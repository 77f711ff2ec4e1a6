"""Completion. The shells' scripts know no flags: on each Tab they ask pyprof what fits."""
