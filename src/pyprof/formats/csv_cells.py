"""Names in CSV."""

from pyprof.text import printable

_FORMULA_STARTS = tuple("=+-@")


def text_cell(name: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    name = printable(name)
    return "'" * name.lstrip().startswith(_FORMULA_STARTS) + name
