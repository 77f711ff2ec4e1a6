"""pyprof summary, and pyprof --summary=ID|all"""

from pathlib import Path

from pyprof.bundle import housekeeping
from pyprof.bundle.model import MANIFEST
from pyprof.cli import missing, output
from pyprof.cli.messages import shell_line
from pyprof.cli.parsing import Invocation
from pyprof.cli.values import ALL
from pyprof.errors import PyprofError, UsageError


def run(invocation: Invocation) -> None:
    which, folder = invocation.values.get("which"), invocation.values.get("directory", Path())
    if invocation.operands and "directory" in invocation.values:
        raise UsageError(
            "a summary is either of a directory's recording or of a bundle. Give -d PATH or BUNDLE."
        )
    if which is None:
        _print_combined(invocation, invocation.operands[0] if invocation.operands else _the_newest(folder))
    elif invocation.operands:
        _print_from_bundle(which, invocation.operands[0])
    else:
        _print_files(which, folder)


def _print_combined(invocation: Invocation, path: Path) -> None:
    from pyprof.bundle.parallel import no_collections
    from pyprof.cli.filters import Filters
    from pyprof.cli.working import working
    from pyprof.formats.summary.summaries import Summaries
    from pyprof.instruments.catalog import open_bundle

    filters = Filters(invocation)
    with open_bundle(path) as bundle:
        selection = filters.select(bundle)
        filters.check()
        has_allocations = "allocated" in bundle.metrics and selection.scope.span is not None
        if set(filters.narrowing) - {"--process"} and "cpu" not in bundle.metrics and not has_allocations:
            raise PyprofError(
                f"{shell_line([path])} has no samples to filter. Leave out all but --process, or record "
                "again with -timeprofiler."
            )
        with working(), no_collections():
            text = Summaries(bundle).combined(selection, filters.as_typed)
    output.print_texts([text])


def _the_newest(folder: Path) -> Path:
    try:
        newest = _newest(folder)
    except OSError as error:
        raise PyprofError(f"cannot read {shell_line([folder])}: {error.strerror}.") from error
    if newest is None:
        where = "this directory" if folder == Path() else shell_line([folder])
        raise PyprofError(f"there is no bundle in {where}. Name one, or record first: pyprof python3 app.py")
    return newest


def _newest(folder: Path) -> Path | None:
    """By its manifest, which is written once: the directory's own time changes when it is read."""
    bundles = housekeeping.bundles(folder)
    return max(bundles, key=lambda bundle: (bundle / MANIFEST).stat().st_mtime_ns, default=None)


def _print_files(which: str, folder: Path) -> None:
    try:
        chosen = files = housekeeping.summary_files(folder)
        if which != ALL:
            by_id = [file for file in files if file.id == int(which)]
            chosen = (by_id or [file for file in files if file.pid == int(which)])[:1]
        if not chosen:
            raise PyprofError(
                missing.no_such("summary", which, folder, files) + _remedy(which, folder, files)
            )
        texts = [file.path.read_text("utf-8", "replace") for file in chosen]
    except OSError as error:
        raise PyprofError(
            f"cannot read {shell_line([error.filename or folder])}: {error.strerror}."
        ) from error
    output.print_texts(texts)


def _remedy(which: str, folder: Path, files: list[housekeeping.SummaryFile]) -> str:
    if newest := _newest(folder):
        return (
            f"\nA bundle has every process's summary: {shell_line(['pyprof', f'--summary={which}', newest])}"
        )
    return "" if files else " Record first, or give the recording's directory with -d, or a BUNDLE."


def _print_from_bundle(which: str, path: Path) -> None:
    from pyprof.formats.summary.summaries import Summaries
    from pyprof.instruments.catalog import open_bundle

    with open_bundle(path) as bundle:
        if which == ALL:
            chosen = sorted(bundle.processes, key=lambda process: process.id)
        else:
            chosen = [process] if (process := bundle.find_process(which)) else []
        if not chosen:
            raise PyprofError(missing.no_such("process", which, path, bundle.processes))
        output.print_texts(map(Summaries(bundle).text, chosen))
