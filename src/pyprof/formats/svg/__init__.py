"""A flame graph in one SVG file."""
