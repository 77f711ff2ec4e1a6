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


def described(error: Exception) -> str:
    """An exception that nothing expected, in one line: enough for a bug report."""
    trace, place = error.__traceback__, ""
    while trace:
        module = trace.tb_frame.f_globals.get("__name__", "")
        if module.startswith("pyprof."):
            place = f" (in {module}, line {trace.tb_lineno})"
        trace = trace.tb_next
    what = ": ".join(filter(None, (type(error).__name__, " ".join(str(error).split())[:200])))
    return what + place
