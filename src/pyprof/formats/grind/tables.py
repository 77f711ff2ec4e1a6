"""Heat by basic block, function or compiland, as CSV. A writer may return notes for the user."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO

from pyprof.analysis.builds import Routine, distinct_names
from pyprof.analysis.heat import Heat
from pyprof.bundle.contents import Bytecode, MachineCode
from pyprof.bundle.model import Kind
from pyprof.bytecode.blocks import basic_blocks as bytecode_blocks
from pyprof.bytecode.blocks import is_whole
from pyprof.bytecode.opcodes import VERSIONS
from pyprof.errors import PyprofError
from pyprof.formats.rows import text_cell
from pyprof.text import printable
from pyprof.units import counted, duration

_BlockRow = tuple[int, int, Routine, int]
"""Address, size in bytes, function and heat."""


def write_functions(heat: Heat, out: BinaryIO) -> None:
    time_ns: Counter[Routine] = Counter()
    for site, value in heat.time_ns.items():
        time_ns[site.routine] += value
    _write_hottest_first("Function", time_ns, out)


def write_compilands(heat: Heat, out: BinaryIO) -> list[str]:
    time_ns: Counter[Routine] = Counter()
    for site, value in heat.time_ns.items():
        time_ns[Routine(_compiland(site.routine), site.routine.kind, site.routine.module, "")] += value
    _write_hottest_first("Compiland", time_ns, out)
    return _by_source_file(heat)


def write_blocks(heat: Heat, out: BinaryIO) -> list[str]:
    routines = {site.routine for site in heat.time_ns}
    _require_one_build(routines)
    is_python = any(routine.kind is Kind.PYTHON for routine in routines)
    rows, notes = _bytecode_rows(heat) if is_python else _machine_code_rows(heat)
    names = distinct_names(routines)
    cells = (
        (f"0x{start:08X}", size, text_cell(_compiland(routine)), text_cell(names[routine]), _seconds(value))
        for start, size, routine, value in rows
    )
    _write(("RVA", "Size", "Compiland", "Function", "Heat"), cells, out)
    if unplaced_ns := heat.time_ns.total() - sum(value for *_, value in rows):
        notes.append(
            f"{duration(unplaced_ns)} of CPU time is in code that the bundles do not hold, and has no row."
        )
    return _by_source_file(heat) + notes


def _bytecode_rows(heat: Heat) -> tuple[list[_BlockRow], list[str]]:
    """Offsets start again in each code object, so those come in the order of the source."""
    hot: defaultdict[tuple[int, Routine, Bytecode], Counter[int]] = defaultdict(Counter)
    for site, value in heat.time_ns.items():
        if site.address is not None and site.bytecode and site.bytecode.version in VERSIONS:
            hot[site.first_line, site.routine, site.bytecode][site.address] += value
    if not hot:
        raise PyprofError(
            "the traces hold no Python bytecode of that file: its Python is older than 3.11, py-spy sampled "
            "it, or an earlier pyprof did. Use --aggregation-level=line"
        )
    if len(versions := sorted({bytecode.version for *_, bytecode in hot})) > 1:
        raise PyprofError(
            f"that file ran on Python {' and '.join(f'{major}.{minor}' for major, minor in versions)}, whose "
            "bytecode differs. Give only the traces of one version, or pick a process with --process"
        )
    rows, hidden = list[_BlockRow](), 0
    for (_, routine, (version, code, exception_table)), places in sorted(hot.items()):
        hidden += not is_whole(code, version)
        waiting = sorted((offset for offset in places if offset >= 0), reverse=True)
        for block in bytecode_blocks(code, exception_table, version):
            time_ns = 0
            while waiting and waiting[-1] < block.end:
                time_ns += places[waiting.pop()]
            rows.append((block.start, block.end - block.start, routine, time_ns))
    note = (
        f"A debugger, a coverage tool or the JIT had replaced instructions in {counted(hidden, 'function')}. "
        "From the first of them on, a row may span several blocks."
    )
    return rows, [note] if hidden else []


def _machine_code_rows(heat: Heat) -> tuple[list[_BlockRow], list[str]]:
    from pyprof.analysis.blocks import basic_blocks  # Only this needs the disassembler.

    hot: defaultdict[MachineCode, Counter[tuple[int, Routine]]] = defaultdict(Counter)
    for site, value in heat.time_ns.items():
        if site.address is not None and (code := heat.code_of(site)):
            hot[code][site.address, site.routine] += value
    if not hot:
        raise PyprofError(
            "the traces hold no machine code of that image: it is the interpreter, py-spy sampled it, "
            "or the file could not be read. Use --aggregation-level=function"
        )
    rows, undecoded = [], 0
    for code, places in hot.items():
        routines = {routine for _, routine in places}
        blocks, is_decoded = basic_blocks(heat.machines[min(routines).module], code.address, code.code)
        undecoded += not is_decoded
        waiting = sorted(places, reverse=True)
        for block in blocks:
            # A table of stubs is one piece of code with many names, of which only the sampled are known.
            in_block = Counter(dict.fromkeys(routines, 0) if len(routines) == 1 else {})
            while waiting and waiting[-1][0] in block:
                in_block[waiting[-1][1]] += places[waiting.pop()]
            rows += [(block.start, len(block), routine, value) for routine, value in in_block.items()]
    note = (
        f"The disassembler met an unknown instruction in {counted(undecoded, 'function')}. "
        "From there on, a row may span several blocks."
    )
    return sorted(rows), [note] if undecoded else []


def _require_one_build(routines: set[Routine]) -> None:
    if len(modules := sorted({routine.module for routine in routines})) > 1:
        if any(routine.kind is Kind.PYTHON for routine in routines):
            raise PyprofError(
                f"the traces hold {len(modules)} versions of {printable(modules[0].path)}, whose bytecode "
                "differs. Give only the traces of one version"
            )
        raise PyprofError(
            f"the traces hold {len(modules)} builds of {printable(modules[0].path)}, whose addresses differ. "
            "Give --image a build id, or give only the traces of one build:"
            + "".join(f"\n  {printable(module.build)}" for module in modules)
        )


def _compiland(routine: Routine) -> str:
    """Where none is known, the ELF file or the kind of code stands in, in brackets."""
    return routine.file or f"[{routine.module.path.strip('[]') or routine.kind.value}]"


def _by_source_file(heat: Heat) -> list[str]:
    time_ns = sum(
        value
        for site, value in heat.time_ns.items()
        if site.routine.kind is Kind.NATIVE and site.routine.file and site.address is not None
        if not ((code := heat.code_of(site)) and code.compiland)
    )
    note = (
        f"For {duration(time_ns)} of native heat the compilation unit is not known, so the function's source "
        "file stands in. clang needs -gdwarf-aranges, and link-time optimisation merges units."
    )
    return [note] if time_ns else []


def _write_hottest_first(column: str, time_ns: Mapping[Routine, int], out: BinaryIO) -> None:
    rows = sorted((-time_ns[routine], name) for routine, name in distinct_names(time_ns).items())
    _write((column, "Heat"), ((text_cell(name), _seconds(-value)) for value, name in rows), out)


def _write(header: Sequence[str], rows: Iterable[Sequence[object]], out: BinaryIO) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    out.write(text.getvalue().encode())


def _seconds(time_ns: int) -> str:
    return "{}.{:09}".format(*divmod(time_ns, 10**9))
