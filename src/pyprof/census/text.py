"""A census for the terminal: the answer first, then the holders, the types and the RSS."""

from collections.abc import Iterator, Sequence

from pyprof import layout
from pyprof.census.model import Heap, Holder, Process, Shared, TypeTotal
from pyprof.census.rss import parts_of
from pyprof.remote.resident import Resident
from pyprof.text import printable
from pyprof.units import counted, duration, share, size

_HOLDERS, _SHARED, _TYPES, _INSIDE, _FILES = 10, 3, 10, 2, 2
_WORTH_A_ROW = 0.005
_WORTH_A_REMARK = 0.1
_LEAST_REMARK_BYTES = 1 << 20


def text_of(processes: Sequence[Process]) -> str:
    """Beside a Python, a process without one gets a single line."""
    has_heaps = any(process.heap for process in processes)
    lines = [line for process in processes for line in (*_process(process, has_heaps), "")]
    return "".join(f"{printable(line).rstrip()}\n" for line in lines).rstrip() + "\n"


def _process(process: Process, is_brief: bool) -> Iterator[str]:
    title, heap = printable(f"{process.listed.name} (pid {process.listed.pid})"), process.heap
    if not heap:
        rss = f" Its RSS is {size(process.rss_bytes)}." * bool(process.rss_bytes)
        yield from layout.wrapped(f"{title} {process.problem}.{rss}", "")
        if process.resident and (process.version or not is_brief):
            yield from _rss(process.resident, None)
        return
    objects = f"{size(heap.outcome.bytes)} in {counted(heap.outcome.objects, 'object')}"
    yield f"{title}: Python {process.version}, RSS {size(process.rss_bytes)}, {objects}"
    for sentence in _answer(process, heap):
        yield from layout.wrapped(printable(sentence))
    yield from _holders(heap)
    yield from _shared(heap)
    yield from _types(heap)
    if process.resident:
        yield from _rss(process.resident, heap)
    else:
        yield from ("", f"RSS  not divided into parts: /proc/{process.listed.pid}/pagemap cannot be read")
    yield from ("", *layout.wrapped(_changes(heap, process.rss_change_bytes)))


def _answer(process: Process, heap: Heap) -> Iterator[str]:
    """Where most of the RSS is."""
    parts = parts_of(process.resident, heap) if process.resident else []
    if (largest := max(parts, key=lambda part: part.size_bytes, default=None)) and largest.key != "objects":
        yield f"The largest part of the RSS is not objects: {size(largest.size_bytes)} is {largest.words}."
    holder, shared = next(iter(heap.holders), None), next(iter(heap.shared), None)
    if shared and shared.size_bytes > (holder.size_bytes if holder else 0):
        who, size_bytes = f"{_sharers(shared)} together keep", shared.size_bytes
    elif holder:
        who, size_bytes = f"{holder.path} alone keeps", holder.size_bytes
    else:
        return
    if size_bytes >= _WORTH_A_REMARK * heap.outcome.bytes:
        part = share(size_bytes, heap.outcome.bytes)
        yield f"{who} {size(size_bytes)} alive, {part} of the objects' bytes."


def _holders(heap: Heap) -> Iterator[str]:
    total = heap.outcome.bytes
    shown = [each for each in heap.holders[:_HOLDERS] if each.size_bytes >= _WORTH_A_ROW * total]
    rows = [row for holder in shown for row in _holder_rows(holder, total)]
    if rows:
        yield from ("", "HOLDERS  what each alone keeps alive", *layout.table(">><<", rows))


def _holder_rows(holder: Holder, total: int) -> Iterator[tuple[str, ...]]:
    facts = [holder.type.name] if holder.type else []
    if holder.objects > 1 and holder.contents:
        facts.append(_mostly(holder.contents))
    if holder.untouched_bytes >= _WORTH_A_REMARK * holder.size_bytes:
        facts.append(f"{size(holder.untouched_bytes)} never touched")
    yield (
        size(holder.size_bytes),
        share(holder.size_bytes, total),
        printable(holder.path),
        printable(", ".join(facts)),
    )
    for path, size_bytes in holder.inside[:_INSIDE]:
        if size_bytes >= _WORTH_A_REMARK * max(holder.size_bytes, total):
            yield "", "", printable(f"  {path}"), f"{size(size_bytes)} of that"


def _mostly(contents: list[TypeTotal]) -> str:
    top, total = contents[0], sum(each.size_bytes for each in contents)
    return f"{share(top.size_bytes, total)} in {top.objects:,} \N{MULTIPLICATION SIGN} {top.type.name}"


def _sharers(shared: Shared) -> str:
    return " and ".join([*shared.paths, "others"][:2])


def _shared(heap: Heap) -> Iterator[str]:
    total = heap.outcome.bytes
    rows = [
        (
            size(each.size_bytes),
            share(each.size_bytes, total),
            printable(_sharers(each)),
            printable(_mostly(each.contents)),
        )
        for each in heap.shared[:_SHARED]
        if each.size_bytes >= max(_WORTH_A_ROW * total, _LEAST_REMARK_BYTES)
    ]
    if rows:
        yield from ("", "SHARED  what no one variable would free", *layout.table(">><<", rows))


def _types(heap: Heap) -> Iterator[str]:
    total = heap.outcome.bytes
    rows = [
        (size(each.size_bytes), share(each.size_bytes, total), f"{each.objects:,}", printable(str(each.type)))
        for each in heap.types[:_TYPES]
        if each.size_bytes >= _WORTH_A_ROW * total
    ]
    yield from ("", "TYPES  their own bytes, and how many there are", *layout.table(">>><", rows))


def _rss(resident: Resident, heap: Heap | None) -> Iterator[str]:
    rows, total = [], resident.parts.total()
    for part in sorted(parts_of(resident, heap), key=lambda part: -part.size_bytes):
        if part.size_bytes:
            rows.append((size(part.size_bytes), share(part.size_bytes, total), part.words))
    for path, size_bytes in resident.files.most_common(_FILES):
        if size_bytes >= _WORTH_A_REMARK * total:
            rows.append(("", "", printable(f"{size(size_bytes)} of the RSS is {path}")))
    remarks = (
        (resident.copy_on_write_bytes, "of the RSS is still shared, since a fork"),
        (resident.untouched_bytes, "more is reserved, but was never touched"),
        (resident.swapped_bytes, "more is swapped out"),
    )
    rows += [
        ("", "", f"{size(amount)} {words}") for amount, words in remarks if amount >= _LEAST_REMARK_BYTES
    ]
    yield from ("", f"RSS  {size(resident.rss_bytes)}", *layout.table(">><", rows))


def _changes(heap: Heap, rss_change_bytes: int) -> str:
    outcome, changes = heap.outcome, []
    if outcome.vanished:
        changes.append(f"{counted(outcome.vanished, 'object')} went before being read")
    if outcome.gone:
        changes.append(f"about {share(outcome.gone, outcome.rechecked)} of the objects went after being read")
    if outcome.changed_containers:
        changes.append(f"{counted(outcome.changed_containers, 'container')} could not be read whole")
    if rss_change_bytes:
        changes.append(
            f"the RSS {'rose' if rss_change_bytes > 0 else 'fell'} by {size(abs(rss_change_bytes))}"
        )
    meanwhile = f"Meanwhile {'; '.join(changes)}." if changes else "No change was seen meanwhile."
    return f"Read in {duration(outcome.read_ns)}, without stopping it. {meanwhile}"
