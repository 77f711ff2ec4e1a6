"""pyprof inside other tools: pytest and IPython. Each records the process that it is in."""
