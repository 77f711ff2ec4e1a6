"""--live: what a recording sees, while it runs."""
