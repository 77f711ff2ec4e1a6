"""Writes the bundle."""
