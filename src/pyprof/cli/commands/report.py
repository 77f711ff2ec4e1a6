"""pyprof report, and the end of a recording with -legacy."""

import os
import subprocess
import sys
from pathlib import Path

from pyprof.analysis.ownership import ownership_of
from pyprof.bundle.model import SUFFIX
from pyprof.cli import output
from pyprof.cli.messages import say, shell_line
from pyprof.cli.parsing import Invocation
from pyprof.cli.working import working
from pyprof.errors import PyprofError, UsageError
from pyprof.instruments.catalog import open_bundle
from pyprof.recording.caller import Caller
from pyprof.report import page

_PATIENCE_S = 2
_OPENER = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.argv[1]))"


def run(invocation: Invocation) -> None:
    values = invocation.values
    _report(invocation.operands[0], values.get("output"), "open" in values, values.get("own", ()))


def after_recording(bundle: Path, own: tuple[str, ...] = ()) -> None:
    """The recording is whole by now, and the exit status is its program's: a failure is only a warning."""
    again = shell_line(["pyprof", "report", bundle])
    try:
        _report(bundle, None, True, own)
    except PyprofError as error:
        say(f"warning: {error} The bundle is kept. To try again: {again}")
    except KeyboardInterrupt:
        say(f"interrupted before the report was written. To write it: {again}")


def _report(source: Path, chosen: Path | None, show: bool, own: tuple[str, ...]) -> None:
    if show and chosen is not None and not output.is_file_name(chosen):
        raise UsageError("--open needs a file to show. Give -o a file's name, or leave -o out.")
    with open_bundle(source) as bundle:
        ownership_of(bundle).named = own
        path = chosen or _beside(source)
        with output.opened(path) as out, working(out.isatty()) as notes:
            notes += page.write(bundle, out)
    if not output.is_file_name(path):
        return
    if show and (why_not := _show_in_browser(path)):
        say(f"wrote {shell_line([path.absolute()])}. {why_not}")
    else:
        say(f"wrote {shell_line([path])}")


def _beside(bundle: Path) -> Path:
    if bundle.name in ("", ".."):
        bundle = Path(os.path.abspath(bundle))
    return bundle.with_name(f"{bundle.name.removesuffix(SUFFIX)}.html")


def _show_in_browser(page: Path) -> str | None:
    """Gives the reason, as a sentence, if it could not.

    The browser has a session of its own and none of pyprof's streams, so that it holds up no pipeline.
    """
    if not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        return "There is no display: open it in any browser."
    if os.geteuid() == 0 and os.environ.get("SUDO_UID", "0") != "0":
        return "pyprof starts no browser as root: open it yourself."
    nothing = subprocess.DEVNULL
    opener = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _OPENER, page.absolute().as_uri()],
        env=Caller.read().environment,
        stdin=nothing,
        stdout=nothing,
        stderr=nothing,
        start_new_session=True,
    )
    try:
        has_failed = opener.wait(_PATIENCE_S)
    except subprocess.TimeoutExpired:  # Some browsers return only when their window closes.
        return None
    return "No browser could be started: open it yourself, or set BROWSER." if has_failed else None
