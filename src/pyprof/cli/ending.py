"""After a recording: its summary files, its top few lines, and what to try next."""

import contextlib
import gc
import importlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pyprof.bundle import directory, housekeeping
from pyprof.cli.messages import say, shell_line, show
from pyprof.cli.rank_messages import say_once
from pyprof.errors import PyprofError
from pyprof.recording.observer import Outcome
from pyprof.recording.plan import Plan, RankInfo

_STARTED = time.monotonic()
_WIDTH = 100
_LATECOMERS_SECONDS = 2
_MOST_WRITTEN_FOR_OTHERS = 128
"""A rank that has failed holds up the end of its job while it writes these."""


def loading_ahead(plan: Plan) -> Iterator[object]:
    """Each step imports some of the code for the closing lines, which would otherwise be waited for then."""
    from pyprof.instruments.catalog import DESCRIPTORS

    yield from map(importlib.import_module, ("pyprof.bundle.reader", "pyprof.formats.summary.summaries"))
    for each in DESCRIPTORS:
        if not each.silent_without and (each.name in plan.instruments or not each.recorder):
            yield from (part.load() for part in (each.summary, each.findings) if part)


def conclude(path: Path, aloud: bool = True, legacy: bool = False, own: tuple[str, ...] = ()) -> None:
    """The bundle is whole by now and can print every summary, so losing the files is only a warning."""
    try:
        texts, kept, was_ended, is_job = _summarise(path, own, aloud)
        with _writing_summaries(path.parent):
            housekeeping.replace_summaries(path.parent, texts, kept)
    except KeyboardInterrupt:
        was_ended = is_job = False
        say("interrupted before the summary files were written.")
    if not aloud:
        return
    ended = "ended the program before it had finished, and " if was_ended else ""
    wrote = f"{ended}wrote {shell_line([path])}."
    naming = [word for name in own for word in ("--own", name)]
    command = ["pyprof", "--summary=0" if is_job else "summary"]
    next_command = f"Next: {shell_line([*command, path, *([] if is_job else naming)])}"
    fits = len(f"pyprof: {wrote} {next_command}") <= _WIDTH
    say(f"{wrote} {next_command}" if fits else f"{wrote}\n{next_command}")
    if legacy:
        from pyprof.cli.commands.report import after_recording

        after_recording(path, own)


def conclude_rank(
    outcome: Outcome, rank_info: RankInfo, legacy: bool = False, own: tuple[str, ...] = ()
) -> None:
    """Each rank writes its own summary. The last one adds the job's, and speaks for all."""
    from pyprof.analysis.ownership import ownership_of
    from pyprof.bundle import joining
    from pyprof.formats.summary.summaries import Summaries
    from pyprof.instruments.catalog import open_bundle

    path, failed = outcome.bundle, outcome.exit_status != 0
    # A failure here must not become the rank's exit status, which would have the launcher end the job.
    with _as_a_warning(), _writing_summaries(path.parent), directory.being_written(path):
        try:
            with open_bundle(path, directory.recorder_path(path, rank_info.rank)) as part:
                ownership_of(part).named = own
                for process in part.ranks:
                    housekeeping.put_summary(path.parent, process.id, Summaries(part).text(process))
            joining.wait_for_ranks(
                path, rank_info.size or 0, _STARTED + _LATECOMERS_SECONDS - time.monotonic()
            )
        finally:
            joining.Seat(path, rank_info.rank).leave(
                failed, lambda is_first: conclude(path, is_first, legacy, own)
            )


class _Summarised(NamedTuple):
    texts: dict[int, str]
    """The summaries to write."""
    kept: set[int]
    """The ranks that wrote theirs."""
    was_ended: bool
    is_job: bool


def _summarise(path: Path, own: tuple[str, ...], aloud: bool) -> _Summarised:
    """Shows the headline first, so that it can be read while each process's summary is made."""
    # Imported only now, so that the target does not wait for them to load.
    from pyprof.analysis.ownership import ownership_of
    from pyprof.bundle.parallel import no_collections
    from pyprof.formats.summary.summaries import Summaries
    from pyprof.instruments.catalog import open_bundle

    with no_collections(), open_bundle(path) as bundle:
        ownership_of(bundle).named = own
        summaries, kept = Summaries(bundle), set()
        if aloud and (headline := summaries.headline()):
            show(headline)
        wanted = summaries.with_files()
        if len(bundle.recorders) > 1:
            written = {(file.id, file.pid) for file in housekeeping.summary_files(path.parent)}
            kept = {rank.id for rank in bundle.ranks[1:] if (rank.id, rank.pid) in written}
            wanted = [process for process in wanted if process.id not in kept]
            wanted = wanted if bundle.recording.complete else wanted[:_MOST_WRITTEN_FOR_OTHERS]
        texts = {process.id: summaries.text(process) for process in wanted}
        was_ended = any(notice.code == "ended-by-pyprof" for notice in bundle.warnings)
        is_job = any(rank.id == 0 for rank in bundle.ranks)
        gc.freeze()  # Or the collector would go through all that was read, as soon as it may run again.
        return _Summarised(texts, kept, was_ended, is_job)


@contextlib.contextmanager
def _writing_summaries(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        say_once(f"warning: cannot write the summary files in {shell_line([folder])}: {error.strerror}.")


@contextlib.contextmanager
def _as_a_warning() -> Iterator[None]:
    try:
        yield
    except PyprofError as error:
        say_once(f"warning: {error}")
