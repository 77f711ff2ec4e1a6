"""Writes the layout.py files: the C structs, enums and constants that pyprof's Python reads.

Run it after changing one of those; a test fails until then. It takes offsets, sizes and values from the
compiler's debug information, so that it parses no C itself.
"""

import os
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from elftools.elf.elffile import ELFFile

PACKAGE = Path(__file__).resolve().parent.parent / "src" / "pyprof"

# By Python file, then by C file under native/, what to take from it. "as NAME" renames an item.
#   struct TAG    a Layout                enum TAG, flags TAG   an IntEnum or an IntFlag
#   names TAG     an enum's names by value, for what the bundle has an enum of its own for
#   events TAG    a SamplerEvent class for each name of the enum
#   NAME          a macro or an enumerator
WANTED = {
    "native/layout.py": {
        "sampler/output.h": """NOT_KNOWN, TEXT_IS_UTF8,
            STACKS_USER, STACKS_KERNEL, enum rows, enum python_kind,
            enum trouble, names marker, names drop, names wait_reason, names tally_code, struct options,
            struct event_spec, struct tracepoints, struct drained, struct drained_rows, struct stack_row,
            struct sample_row, struct wait_row, struct row, struct tally_row, struct sampler_event,
            events sampler_event_type""",
        "agent/timer/shared.h": "enum timer_end",
        "seccomp/seccomp.h": "flags call_use",
        "inject/inject.h": "struct call, struct definition, struct stub_answer, struct stub_job",
    },
    "remote/layout.py": {
        "sampler/snapshot/snapshot.h": """enum thread_look, struct process_snapshot,
            struct thread_snapshot, struct frame_snapshot""",
        "sampler/resident/resident.h": "enum page_state, enum page_use, flags look_for",
    },
    "census/layout.py": {
        "sampler/census/census.h": """BYTES_PER_NODE, BYTES_PER_EDGE, MOST_PATH_NODES, enum holder_node,
            struct census_limits, struct census_outcome, struct census_node, struct census_row""",
    },
    "recording/agent/layout.py": {
        "agent/shared_memory.c": """HEADER_MAGIC, MAX_PIECES, FILE_BYTES, HEADER_BYTES, KIND_LOG,
            enum beginning, flags trouble, struct header, struct piece, struct log, struct log_entry,
            struct numbered_entry, struct ring""",
        "agent/locations.c": """FIRST_CHUNK_ITEMS, KIND_LOCATIONS, KIND_STACKS, KIND_LIBRARY, KIND_CODE,
            LOCATION_NATIVE, LOCATION_PYTHON, LOCATION_MARKER, struct location, struct node,
            struct library_entry, struct code_entry""",
        "preload/preload.h": "MESSAGE_FILTERED, names skip_reason",
    },
    "instruments/calls/record/layout.py": {
        "agent/calls/tables.h": """CALLS_HEAD, CALLS_THREADS, CALLS_EDGES, CALLS_BUILTIN, BUILTIN_BIT,
            flags trouble, struct calls_head as HEAD, struct thread_row, struct edge""",
    },
    "instruments/coverage/record/layout.py": {
        "agent/coverage/python.h": """KIND_COUNTERS, KIND_TROUBLE, KIND_SOURCE, KIND_ROUTINE, KIND_IMAGE,
            KIND_PYTHON, CHOOSES, names coverage_trouble as TROUBLE, struct block_counts, struct source_entry,
            struct routine_entry, struct block""",
        "agent/coverage/native.c": "struct image_entry, struct image_counts, struct site, struct edge",
    },
    "instruments/heap/record/layout.py": {
        "agent/heap/site_totals.c": """KIND_SITE_TOTALS, KIND_SITES, KIND_LOST, KIND_SURVEY,
            SITE_TOTALS_MAGIC, BLOCK_UNITS, FIRST_SITES, MOST_SITES, names allocator,
            flags site_totals_flags as Flag, enum scan_result as Result, struct site_totals, struct site,
            struct scan_outcome, struct block""",
        "agent/heap/span_log.c": "KIND_SPAN_LOG, SPAN_LOG_EVENTS, struct span_allocation",
        "scan/scan.h": "struct lost",
        "scan/survey.h": "OWNER_IS_HOOKED, enum mapping_owner as Owner, struct survey_head, struct surveyed",
    },
    "instruments/mpi/record/layout.py": {
        "agent/mpi/totals.c": """PIECE_PROCESS, PIECE_SITES, PIECE_PEERS, PIECE_COMMUNICATORS, PIECE_THREADS,
            RING_TIMELINE, RING_JOURNAL, LOG_CALL, LOG_GROUP, LOG_LIBRARY, OUTSIDE, NOBODY, ANYONE, NO_TAG,
            ANY_TAG, WORLD_GROUP, MOST_CALLS, MOST_THREADS, SIZE_CLASSES, JOURNAL_EVENTS, names abi,
            names kind, enum unmeasured, enum note, struct process_row, struct size_row, struct site_row,
            struct peer_row, struct communicator_row, struct thread_row, struct timeline_event,
            struct journal_event, struct call_entry, struct group_entry""",
    },
    "spans/layout.py": {
        "../include/pyprof/layout.h": "PYPROF_OPEN_ as OPEN, struct pyprof_record_ as RECORD"
    },
}

_QUALIFIERS = {"DW_TAG_typedef", "DW_TAG_atomic_type", "DW_TAG_const_type", "DW_TAG_volatile_type"}
_AGGREGATES = {"DW_TAG_structure_type", "DW_TAG_union_type"}
_FLOAT, _SIGNED, _SIGNED_CHAR = 4, 5, 6  # DW_ATE_*
_EVENT = "sampler_event"
_WIDTH = 110


def _value(die, name, default=None):
    attribute = die.attributes.get(f"DW_AT_{name}")
    return attribute.value if attribute else default


def _name(die):
    return _value(die, "name", b"").decode()


def _bare(die):
    while die.tag in _QUALIFIERS:
        die = die.get_DIE_from_attribute("DW_AT_type")
    return die


def _type(die):
    return _bare(die.get_DIE_from_attribute("DW_AT_type"))


def _code(kind):
    """The struct module's format for a type. An array of structs is only padding."""
    if kind.tag == "DW_TAG_array_type":
        item, [bounds] = _type(kind), kind.iter_children()
        count, size = _value(bounds, "upper_bound", -1) + 1, _value(item, "byte_size")
        if item.tag in _AGGREGATES:
            return f"{count * size}x"
        return f"{count}{'s' if size == 1 else _code(item)}"
    size, encoding = _value(kind, "byte_size"), _value(kind, "encoding")
    code = {1: "B", 2: "H", 4: "I", 8: "Q"}[size]
    if encoding == _FLOAT:
        return {4: "f", 8: "d"}[size]
    return code.lower() if encoding in (_SIGNED, _SIGNED_CHAR) else code


def _fields(struct, prefix="", start=0):
    """Name, offset and format. A nested struct's fields have dotted names, and bit fields are left out."""
    for member in struct.iter_children():
        if member.tag != "DW_TAG_member" or _value(member, "bit_size"):
            continue
        name, kind = _name(member), _type(member)
        offset = start + _value(member, "data_member_location", 0)
        if kind.tag in _AGGREGATES:
            yield from _fields(kind, f"{prefix}{name}." if name else prefix, offset)
        else:
            yield prefix + name, offset, _code(kind)


def _enumerators(enum):
    """Without the prefix that those after the first share, nor a last one that only counts them."""
    values = {_name(each): _value(each, "const_value") for each in enum.iter_children()}
    values = {name: value for name, value in values.items() if not name.endswith("_KINDS")}
    shared = [os.path.commonprefix(list(values)[first:]) for first in (1, 0)]  # noqa: RUF071
    rest, every = (prefix[: prefix.rfind("_") + 1] for prefix in shared)
    return {name.removeprefix(rest).removeprefix(every): value for name, value in values.items()}


def _filled(start, words, end, quote=""):
    """On one line if it fits."""
    if len(line := f"{start}{quote}{' '.join(words)}{quote}{end}") <= _WIDTH:
        return line
    lines = textwrap.wrap(" ".join(words), _WIDTH - 8 - len(end))
    lines = [*(f"{line} " for line in lines[:-1]), lines[-1]]
    return "\n    ".join([start.rstrip(), *(f"{quote}{line}{quote}".rstrip() for line in lines)]) + end


def _class(head, lines):
    return "\n    ".join([f"\n\nclass {head}:", *(lines or ["pass"])]) + "\n\n"


def _events(enum, event):
    """An event's own fields are the union's member that has its name."""
    fields = list(_fields(event))
    first = min(offset for name, offset, _ in fields if "." in name)
    for name, number in _enumerators(enum).items():
        own = [each for each in fields if each[0].startswith(f"{name.lower()}.")]
        if [each[1:] for each in own] != [(first + 8 * index, "Q") for index in range(4)][: len(own)]:
            raise ValueError(f"{name} may have only up to four fields, each a uint64_t")
        head = f"{name.title().replace('_', '')}Event(SamplerEvent, number={number})"
        yield _class(head, [f"{field.partition('.')[2]}: int" for field, _, _ in own])


def _declarations(compiler, native, file, constants):
    """The types of a C file, by name. Each constant is made the value of an enum."""
    source = f'#include "{file}"\n' + "".join(f"enum {n}_ {{ {n}_value = {n} }};\n" for n in constants)
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-gdwarf-5", "-fno-eliminate-unused-debug-types", "-fPIC"]
    flags += ["-shared", "-nostdlib", "-Dvisibility(how)=unused"]  # A hidden symbol may not stay undefined.
    with tempfile.TemporaryDirectory() as folder:
        command = [compiler, *flags, f"-I{native}", "-xc", "-", "-o", f"{folder}/linked"]
        subprocess.run(command, input=source.encode(), check=True)
        with open(f"{folder}/linked", "rb") as linked:
            [unit] = ELFFile(linked).get_dwarf_info().iter_CUs()
    tags = {*_AGGREGATES, "DW_TAG_enumeration_type", "DW_TAG_typedef"}
    types = [each for each in unit.get_top_DIE().iter_children() if each.tag in tags]
    return {_name(each): each for each in types if not _value(each, "declaration")}


def _definitions(compiler, native, file, wanted):
    items = [item.split() for item in wanted.split(",")]
    types = _declarations(compiler, native, file, [item[0] for item in items if len(item) in (1, 3)])
    for item in items:
        *words, alias = [*item[:-2], item[-1]] if "as" in item else [*item, None]
        how, tag = ["constant", *words][-2:]
        if how == "constant":
            [value] = _enumerators(types[f"{tag}_"]).values()
            yield f"{alias or tag} = {value}"
            continue
        kind = _bare(types[tag])
        if how == "struct":
            fields = [f"{name}@{offset}:{code}" for name, offset, code in _fields(kind)]
            if tag == _EVENT:  # The classes of the events name the union's words.
                first = next(field for field in fields if "." in field).partition("@")[2].replace(":", ":4")
                fields = [*(field for field in fields if "." not in field), f"words@{first}"]
            yield _filled(f"{alias or tag.upper()} = Layout({_value(kind, 'byte_size')}, ", fields, ")", '"')
        elif how == "names":
            pairs = [f'{value}:\0"{name}",' for name, value in _enumerators(kind).items()]
            pairs[-1] = pairs[-1].rstrip(",")
            yield _filled(f"{alias or tag.upper()}_NAMES = {{", pairs, "}").replace("\0", " ")
        elif how == "events":
            yield from _events(kind, types[_EVENT])
        else:
            head = f"{alias or tag.title().replace('_', '')}({'IntFlag' if how == 'flags' else 'IntEnum'})"
            yield _class(head, [f"{name} = {value}" for name, value in _enumerators(kind).items()])


def generate(path, compiler="gcc", native=PACKAGE / "native"):
    """The text of one of WANTED's files."""
    parts = [part for each in WANTED[path].items() for part in _definitions(compiler, native, *each)]
    body = "\n".join(sorted(parts, key=lambda part: part.startswith("\n"))).replace("\n" * 5, "\n" * 3)
    imports = [
        f"from {module} import {', '.join(used)}\n\n"
        for module, names in (("enum", "IntEnum IntFlag"), ("pyprof.c_types", "Layout SamplerEvent"))
        if (used := [name for name in names.split() if name in body])
    ]
    sources = ", ".join(os.path.normpath(f"native/{file}") for file in WANTED[path])
    head = textwrap.fill(f'"""Generated by scripts/generate_layouts.py from {sources}."""', _WIDTH)
    return f"{head}\n\n{''.join(imports)}# fmt: off\n{body.rstrip()}\n"


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        paths = sys.argv[1:] or WANTED
        for path, text in zip(paths, pool.map(generate, paths), strict=True):
            (PACKAGE / path).write_text(text)
