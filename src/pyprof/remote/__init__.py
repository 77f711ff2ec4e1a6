"""Finds running processes, and reads their threads and Python objects from outside.

No code of theirs runs.
"""
