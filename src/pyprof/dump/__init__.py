"""`pyprof dump`: what every thread of a running program is doing now, and what it waits for."""
