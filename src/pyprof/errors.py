"""Failures that the user is told about in one message, with no traceback."""


class PyprofError(Exception):
    """pyprof cannot do what was asked. The message names the cause and the remedy."""

    exit_status = 1


class UsageError(PyprofError):
    """The command line is wrong."""

    exit_status = 2


class CannotRunError(PyprofError):
    """The program exists, but cannot be run."""

    exit_status = 126


class NotFoundError(PyprofError):
    """The program does not exist."""

    exit_status = 127
