"""IPython's `%%pyprof [flags]` and `%pyprof [flags] STATEMENT`."""

import ast
import atexit
import functools
import html
import itertools
import linecache
import re
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from pyprof import _spans
from pyprof.analysis.findings import findings
from pyprof.analysis.selection import Selection
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import Period, Scope
from pyprof.cli.messages import shell_line
from pyprof.cli.scanning import scan
from pyprof.errors import PyprofError
from pyprof.formats.caveats import caveats
from pyprof.formats.summary import findings as findings_text
from pyprof.formats.summary.closing import warning_lines
from pyprof.formats.svg.page import graph_of
from pyprof.instruments.catalog import open_bundle
from pyprof.instruments.spans.tables import SpanTables
from pyprof.spans.block import recording

_SPAN = "[cell]"
_USUAL = "timeprofiler", "allthreadstates", "spans"
_OF_THE_KERNEL = "loop-blocked", "mostly-waiting"
"""Any cell holds up the kernel's own event loop, and the recording outlasts it."""
_statement_numbers = itertools.count(1)


def register(shell: Any) -> None:
    def pyprof(line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> Any:
        """Profile a cell or a statement: %%pyprof [flags], or %pyprof [flags] STATEMENT.

        It prints the findings and the hottest lines, and shows a flame graph. The flags are those of a
        recording, such as -allocations. With -o NAME or -d PATH the bundle is kept.
        """
        flags, code = _split(line) if cell is None else (_words(line), f"\n{cell}")
        if not code.strip():
            raise UsageError(
                "there is nothing to profile. Give %pyprof a statement, or put code under %%pyprof."
            )
        return _profile(shell, flags, code, local_ns if cell is None else None)

    # The line is Python, so IPython must not expand {names} and $names in it.
    vars(pyprof).update(needs_local_scope=True, _ipython_magic_no_var_expand=True)
    shell.register_magic_function(pyprof, "line_cell")


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise UsageError(f"cannot read the flags: {error}.") from None


def _split(line: str) -> tuple[list[str], str]:
    """The flags end where a program's name would stand."""
    words = list(re.finditer(r"""(?:"[^"]*"|'[^']*'|\S)+""", line))
    flag_count = len(words) - len(scan(["-T=0", *(word[0] for word in words)]).operands)
    at = words[flag_count].start() if flag_count < len(words) else len(line)
    return [word for word in _words(line[:at]) if word != "--"], line[at:]


def _profile(shell: Any, flags: list[str], code: str, local_names: dict[str, Any] | None) -> Any:
    statements, last = _compiled(shell, code, is_cell=local_names is None)
    given = {each.flag.key for each in scan(["-T=0", *flags]).given}
    directory = "." if given & {"basename", "directory"} else _scratch_directory()
    failure = value = None
    try:
        with recording("cell", _USUAL, directory, flags) as path:
            span = _spans.begin(_SPAN, "cell", True)
            try:
                exec(statements, shell.user_global_ns, local_names or shell.user_ns)
                value = eval(last, shell.user_global_ns, local_names or shell.user_ns)
            except BaseException as error:  # An interrupted cell is the one whose profile is most wanted.
                failure = error
            span.end(_SPAN, "")
        _show(path, is_graphical=hasattr(shell, "kernel"), has_others=bool(flags))
    except PyprofError as error:
        raise failure or UsageError(str(error)) from None
    if failure:
        raise failure
    return value


def _compiled(shell: Any, code: str, is_cell: bool) -> tuple[Any, Any]:
    """Its statements, and its last expression, whose value the cell shows. Lines keep their numbers."""
    blank = re.match(r"(?:[ \t]*\n)*", code)
    source = (blank[0] if blank else "") + shell.transform_cell(code)
    name = _cell_name(shell, source, code) if is_cell else _statement_name(source)
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    last: ast.expr = ast.fix_missing_locations(ast.Constant(None))
    if tree.body and isinstance(tree.body[-1], ast.Expr) and not code.rstrip().endswith(";"):
        last = tree.body.pop().value
    return shell.compile(tree, name, "exec"), shell.compile(ast.Expression(last), name, "eval")


def _cell_name(shell: Any, source: str, code: str) -> str:
    number = len(shell.history_manager.input_hist_raw) - 1
    # The number now belongs to this text, and not to the call of the magic that IPython made of the cell.
    numbers = shell.compile._filename_map
    for other in [name for name in numbers if numbers[name] == number and _calls_a_magic(name)]:
        del numbers[other]
    return str(shell.compile.cache(source, number, raw_code=code))


def _statement_name(source: str) -> str:
    """The cell's number stays with the cell around it, whose first line is another."""
    name = f"<timed statement {next(_statement_numbers)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    return name


def _calls_a_magic(file: str) -> bool:
    return linecache.getline(file, 1).startswith("get_ipython().run_cell_magic(")


@functools.cache
def _scratch_directory() -> str:
    directory = tempfile.mkdtemp(prefix="pyprof-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


def _show(path: Path, is_graphical: bool, has_others: bool) -> None:
    with open_bundle(path) as bundle:
        spans = [each for each in bundle.tables(SpanTables).owners if each.name == _SPAN and each.is_whole]
        selection = Selection(
            scope=Scope(period=Period(spans[0].start_ns, spans[0].end_ns)) if spans else Scope()
        )
        print(_text(bundle, selection, has_others))
        print(f"More: {shell_line(['pyprof', 'report', path])}")
        if is_graphical:
            graph = graph_of(bundle, selection, lambda function: function.file == __file__)[0]
            svg = graph.svg()
            # In a frame, its script and styles neither need the notebook's nor disturb them.
            document = html.escape(f'<!DOCTYPE html><body style="margin: 0; display: grid">{svg}')
            frame = (
                f'<iframe sandbox="allow-scripts" title="Flame graph" style="width: 100%; border: 0" '
                f'height="{graph.height_px}" srcdoc="{document}"></iframe>'
            )
            display({"text/html": frame, "image/svg+xml": svg, "text/plain": "[flame graph]"}, raw=True)


def _text(bundle: Bundle, selection: Selection, has_others: bool) -> str:
    found = findings(bundle, selection)
    others = [each for each in findings(bundle) if each.topic not in ("CPU", "Waiting", "Start-up")]
    found += [each for each in others if each.rule not in {*_OF_THE_KERNEL, *(one.rule for one in found)}]
    sections = {name: section(bundle) for name, section in bundle.parts("summary").items()}
    blocks = [findings_text.section([each._replace(command=()) for each in found])]
    start_ns, end_ns = selection.scope.period
    if (
        end_ns - start_ns >= bundle.recording.interval_ns
    ):  # Or else all that it has is the edge of pyprof's own wait.
        blocks += [section.leading(selection) for section in sections.values()]
    if has_others:
        added = [section for name, section in sections.items() if name not in (*_USUAL, "stalls", "imports")]
        blocks += [section.lines(bundle.processes[0]) for section in added]
    blocks.append(warning_lines(caveats(bundle)))
    text = "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks if block)
    return text or "It ended before a sample was taken."
