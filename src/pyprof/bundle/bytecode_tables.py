"""Reads the bytecode that samples landed in."""

from typing import NamedTuple

from pyprof.bundle.recorder_file import RecorderFile


class Bytecode(NamedTuple):
    """All of one Python code object."""

    version: tuple[int, int]
    code: bytes
    exception_table: bytes


def bytecode_by_location(file: RecorderFile) -> dict[int, Bytecode]:
    if not file.has("bytecodes"):
        return {}
    rows = file.select("bytecodes", "id, minor_version, code, exception_table")
    kept = {number: Bytecode((3, minor), code, table) for number, minor, code, table in rows}
    rows = file.select("bytecode_locations", "location, bytecode")
    return {location: kept[number] for location, number in rows if number in kept}
