"""`pyprof heap`: the objects of a running CPython, and what holds them. The process is only read."""
