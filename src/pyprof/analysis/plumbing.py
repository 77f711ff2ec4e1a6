"""Tells the interpreter's plumbing from the functions that mean something to the program's author."""

import os
import re
from enum import Enum, auto

from pyprof.bundle.model import Function, Kind, Role


class Part(Enum):
    """The part that a function plays in a stack."""

    PYTHON = auto()
    PLUMBING = auto()
    BUILT_IN = auto()
    """Shown unless it only leads on to more Python, as ``next`` does."""
    DRIVING_BUILT_IN = auto()
    """Shown even above the Python that it calls, as ``sorted`` is above its key."""
    COLLECTOR = auto()
    """The garbage collector, which interrupts whatever was allocating."""
    START_UP = auto()
    """What libc runs first in a process or a thread, if it is at the outer end of a stack."""
    INITIALISING = auto()
    FINALISING = auto()
    MAIN = auto()
    """Py_RunMain. What it does outside RUNNING_FILE is the shutdown, which a stripped build does not name."""
    RUNNING_FILE = auto()
    OTHER = auto()


_MODULES = (
    "array|binascii|bytearray|bytes|cmath|deque|gc|itertools|marshal|math|os|posix|pyexpat|select|"
    "signal|sock|sys|time|unicodedata|zlib|"
    "_asyncio|_bisect|_blake2|_bz2|_codecs|_collections|_csv|_datetime|_elementtree|_hashlib|_heapq|_io|"
    "_json|_lzma|_md5|_pickle|_queue|_random|_sha1|_sha2|_sha256|_sha3|_sha512|_socket|_sqlite3|_sre|"
    "_ssl|_struct"
)
_BUILT_IN = re.compile(rf"builtin_\w+|(?:{_MODULES})_\w+|[a-z_]\w*_impl|scanner_call|encoder_call")
# These look like built-ins, but only run more Python, or are steps of the interpreter's own.
_NOT_BUILT_IN = re.compile(
    r"builtin_(?:exec|eval|_*import_*|_*build_class_*)(?:_impl)?"
    r"|_?Py.*|_imp_.*|_?(?:contextvars|thread|warnings|abc)_.*|_asyncio_Task.*|task_step.*|vgetargs.*"
    r"|(?:import|type|object|super|func|method|slot|gen|frame|code|context|property|pymain|pyrun)_.*"
    r"|gc_(?!collect).*|sys_(?:audit|trace|profile).*|bytes_(?:hash|richcompare|length|buffer_).*"
    r"|.*_(?:dealloc|traverse|converter|vectorcall)(?:_impl)?"
)
_DRIVING = re.compile(r"(?:builtin_(?:sorted|min|max)|list_?sort|_sre_SRE_Pattern_subn?)(?:_impl)?")
_COLLECTOR = frozenset({"gc_collect_main", "_PyGC_Collect", "collect"})
_PLAINLY_CPYTHON = re.compile(
    r"_?Py[A-Z_].*|_TAIL_CALL_.*|(?:cfunction|method|slot|pyrun|pymain|pythread|vectorcall)_.*"
    r"|run_mod|run_eval_code_obj|thread_run|type_call|object_vacall|gen_send_ex2?|gen_iternext"
    r"|(?:call|fast)_function|function_(?:call|code_fastcall)|(?:ext_)?do_call(?:_core)?|t_bootstrap"
    r"|builtin_(?:exec|eval|___import__|___build_class__)(?:_impl)?"
)
_START_UP = re.compile(
    r"_start|_*(?:GI_+)?(?:libc_start_main(?:_impl|_stage2)?|libc_start_call_main|clone3?)"
    r"|start_thread|thread_start"
)
_STAGES = {
    Part.INITIALISING: re.compile(r"_?Py_Initialize(?:Ex|FromConfig|Core|Main)?|pymain_init"),
    Part.FINALISING: re.compile(r"_?Py_Finalize(?:Ex)?|Py_Exit"),
    Part.MAIN: re.compile(r"Py_RunMain"),
    Part.RUNNING_FILE: re.compile(
        r"_?PyRun_\w*(?:File|String|Interactive)\w*|pymain_run_\w+|PyEval_EvalCode"
    ),
}
_LIBC = re.compile(r"libc[.-].*|libpthread[.-].*|ld-musl-.*")
_COMPILER_SUFFIX = re.compile(r"[.@].*")
"""As in list_sort_impl.lto_priv.0, or __libc_start_main@@GLIBC_2.34."""


def part_of(function: Function) -> Part:
    if function.kind is Kind.PYTHON:
        return Part.PYTHON
    if function.kind is not Kind.NATIVE:
        return Part.OTHER
    image = function.image
    role = Role.PLAIN if image is None else image.role
    name = _COMPILER_SUFFIX.sub("", function.name)
    unnamed = "+0x" in function.name
    if role is not Role.PLAIN and name.startswith(("Py", "_Py", "pymain_")):
        for stage, names in _STAGES.items():
            if names.fullmatch(name):
                return stage
    if role is Role.INTERPRETER:
        return Part.PLUMBING if unnamed else _part_in_interpreter(name)
    if role is Role.EMBEDDER and not unnamed and _PLAINLY_CPYTHON.fullmatch(name):
        return Part.PLUMBING
    # A stripped libc has no names for start_thread, clone3 and __libc_start_call_main.
    unnamed_in_libc = unnamed and image is not None and _LIBC.fullmatch(os.path.basename(image.path))
    return Part.START_UP if unnamed_in_libc or _START_UP.fullmatch(name) else Part.OTHER


def _part_in_interpreter(name: str) -> Part:
    if name in _COLLECTOR:
        return Part.COLLECTOR
    if _DRIVING.fullmatch(name):
        return Part.DRIVING_BUILT_IN
    return Part.BUILT_IN if _BUILT_IN.fullmatch(name) and not _NOT_BUILT_IN.fullmatch(name) else Part.PLUMBING


def is_interpreter(function: Function) -> bool:
    """Whether a function is CPython's own C."""
    image = function.image
    return function.kind is Kind.NATIVE and image is not None and image.role is Role.INTERPRETER
