"""The programs of check_real_programs.py."""
