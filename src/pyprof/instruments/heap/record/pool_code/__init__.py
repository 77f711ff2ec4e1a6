"""Recognises an allocator by its machine code, for libraries whose functions have no telling names."""
