"""Launch or attach, the process tree, and the recording's start and end."""
