"""A file per output format. Formats only read the bundle."""
