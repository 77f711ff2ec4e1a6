"""What the tests share: running pyprof, finding interpreters, building and starting target programs."""
