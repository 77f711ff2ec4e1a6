"""Samples one process through py-spy. docs/internals/py-spy.md says what the samples mean and miss."""
