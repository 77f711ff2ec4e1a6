"""Other kernels and machines, under emulation. scripts/check_machines.py is the command."""
