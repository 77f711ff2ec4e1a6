"""After a recording: its summary files, its top few lines, and what to try next."""

from pathlib import Path

from pyprof.bundle import housekeeping
from pyprof.cli.messages import say, shell_line, show


def conclude(path: Path) -> None:
    """The bundle is whole by now and can print every summary, so losing the files is only a warning."""
    try:
        headline, texts = _summarise(path)
        try:
            housekeeping.replace_summaries(path.parent, texts)
        except OSError as error:
            say(f"warning: cannot write the summary files in {shell_line([path.parent])}: {error.strerror}.")
    except KeyboardInterrupt:
        headline, texts = "", {}
        say("interrupted before the summary files were written.")
    if headline:
        show(headline)
    next_command = shell_line(["pyprof", f"--summary={min(texts, default='all')}", path])
    say(f"wrote {shell_line([path])}. Next: {next_command}")


def _summarise(path: Path) -> tuple[str, dict[int, str]]:
    # Imported only now, so that the target does not wait for them to load.
    from pyprof.bundle.reader import Bundle
    from pyprof.formats.summary import Summaries

    with Bundle.open(path) as bundle:
        summaries = Summaries(bundle)
        return summaries.headline(), {
            process.id: summaries.text(process) for process in summaries.with_files()
        }
