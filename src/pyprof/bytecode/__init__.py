"""CPython's bytecode, of any version that pyprof samples, whichever version runs pyprof. Pure."""
