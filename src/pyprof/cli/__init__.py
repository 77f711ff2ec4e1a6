"""The command line: flags to a frozen plan, and a file per command."""
