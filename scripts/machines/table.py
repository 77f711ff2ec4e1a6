"""The results of the guests, and the table of docs/internals/machines.md."""

import json
from pathlib import Path
from typing import NamedTuple

from machines.plans import MACHINES

PASSED, REFUSED, FAILED = "passed", "refused", "FAILED"


class Result(NamedTuple):
    column: str
    """A setting, or `remedies`, or `tests`."""
    check: str
    verdict: str
    detail: str

    def __str__(self) -> str:
        return f"{self.verdict:8}{self.check} [{self.column}] {self.detail}".rstrip()


def add(folder: Path, results: list[Result]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "results.jsonl", "a") as file:
        file.writelines(f"{json.dumps(result)}\n" for result in results)


def read(folder: Path) -> list[Result]:
    """The last result of each check."""
    path = folder / "results.jsonl"
    results = [Result(*json.loads(line)) for line in path.read_text().splitlines()] if path.exists() else []
    return list({(result.column, result.check): result for result in results}.values())


def markdown(results: Path) -> str:
    """Of the machines that have a folder in `results`."""
    columns: dict[str, dict[str, str]] = {}
    notes = []
    for machine in MACHINES:
        found = read(results / machine.name)
        title = f"Linux {machine.linux}, {machine.architecture}, {machine.cpus} CPUs"
        for setting in map(str, machine.settings):
            if cells := {result.check: result.verdict for result in found if result.column == setting}:
                columns[f"{title}; {setting}"] = cells
        for part in ("remedies", "tests"):
            if verdicts := [result.verdict for result in found if result.column == part]:
                notes.append(f"- {title}: {verdicts.count(PASSED)} of {len(verdicts)} {part} passed.")
    checks = dict.fromkeys(check for cells in columns.values() for check in cells)
    rows = [
        ["Check", *columns],
        ["---"] * (len(columns) + 1),
        *(
            [
                f"`{check}`" if check[0] == "-" else check,
                *(cells.get(check, "-") for cells in columns.values()),
            ]
            for check in checks
        ),
    ]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", *notes])
