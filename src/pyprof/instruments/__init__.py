"""A file per instrument. Instruments only write the bundle."""
