"""What pyprof grind writes."""
