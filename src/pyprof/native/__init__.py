"""The C that runs once per sample, and its bindings."""
