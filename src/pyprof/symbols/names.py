"""From a linker's symbol to the name that the programmer wrote."""

import functools
import re

MAX_NAME_CHARACTERS = 1024

_CLONE = re.compile(
    r"\.(?:cold|localalias|(?:cold|part|isra|constprop|lto_priv|localalias|llvm|specialized|__uniq)\.\d+)(?=\.|$)"
)
_VERSION = re.compile(r"@@?[\w.]+$")


@functools.lru_cache(2048)
def readable(symbol: str) -> str:
    """Qualified, with no version, clone suffix, parameters, return type or hash."""
    # glibc calls its own functions through aliases that start with __GI_.
    name = _CLONE.sub("", _VERSION.sub("", symbol)).removeprefix("__GI_") or symbol
    # The demangler knows other schemes too, which an ordinary C name can resemble.
    if name.startswith(("_Z", "_R")) and name.isascii():
        name = _demangled(name)
    return shortened(name)


def _demangled(symbol: str) -> str:
    # Unlike the native demanglers, this one bounds its time and output for a crafted name. A recording
    # that meets no mangled name does without its import.
    import demangle

    try:
        return demangle.signature(symbol).qualified_name or symbol
    except demangle.DemanglingError:
        return symbol


def shortened(name: str) -> str:
    """Cuts the middle, since the end of a long template's name is the function's own."""
    half = MAX_NAME_CHARACTERS // 2
    return name if len(name) <= MAX_NAME_CHARACTERS else f"{name[: half - 3]}...{name[-half:]}"
