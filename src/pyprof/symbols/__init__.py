"""Address to function, file and line."""
