"""A file per command. Each has ``run(invocation)``, which returns the exit status."""
