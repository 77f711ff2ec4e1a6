"""Finds the name behind a mistyped word, for "did you mean"."""

from collections.abc import Iterable


def closest(word: str, names: Iterable[str]) -> str | None:
    """The name that a word most likely stands for: shortened, in the wrong case, or misspelt."""
    import difflib  # Only a mistake needs it.

    by_bare_name = {name.lstrip("-"): name for name in names}
    bare = word.lstrip("-").partition("=")[0]
    if bare.swapcase() in by_bare_name:
        return by_bare_name[bare.swapcase()]
    words = [name for name in by_bare_name if len(name) > 1]
    longer = [name for name in words if len(bare) > 1 and name.startswith(bare.lower())]
    matches = difflib.get_close_matches(bare.lower(), longer or words, n=1, cutoff=0 if longer else 0.7)
    return by_bare_name[matches[0]] if matches else None
