"""Every pyprof command that the manual shows works, in the order of its page."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from support.mpi import OPEN_MPI
from support.once import once
from support.running import PROGRAMS, pyprof
from support.typing_in import furnish, type_in

PROJECT = PROGRAMS.parent.parent
COMMAND = re.compile(r"(?:\$ )?((?:gcc .*|make .*\$\(|mpirun -n \d+ )?pyprof (?!summary:).*?)(?: +#.*| &)?")
SYNOPSIS = re.compile(r"\[[-=a-z]|BUNDLE|NAME\||bash\|zsh| \| -")
EVERYTHING = "-timeprofiler -allthreadstates -activitymonitor -spans -calls -coverage -allocations"


def commands(page):
    blocks = "".join(re.findall(r"^```\w*\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
    lines = [found[1] for line in blocks.splitlines() if (found := COMMAND.fullmatch(line))]
    return [line.replace("-n 127", "-n 1") for line in lines if not SYNOPSIS.search(line)]


PAGES = {
    str(page.relative_to(PROJECT)): commands(page)
    for page in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]
}


def record_everything(folder):
    shutil.copy(PROGRAMS / "everyday.py", folder / "app.py")
    pyprof("-T", 0, "-o", "all", *EVERYTHING.split(), sys.executable, "app.py", cwd=folder)


def provide(text, build):
    """The files that a page takes for granted."""
    furnish()
    shutil.copytree(PROJECT / "examples", "examples")
    shutil.copy("examples/concordance.py", ".")
    shutil.copy(PROGRAMS / "brief_allocator.c", "app.c")
    Path("Makefile").write_text("app: app.c\n")
    Path("test_app.py").write_text("import app\ndef test_total(): assert app.total([3, 4]) == 25\n")
    Path("query.sql").write_text("SELECT pid FROM processes")
    Path("solver.py").write_text("from mpi4py import MPI; MPI.COMM_WORLD.barrier()")
    build("brief_allocator.c", output="server")
    shutil.copy(OPEN_MPI.build("job_ring.c") if "mpirun" in text else "server", "solver")
    if "'old-*.dtps'" in text:
        for name in ("old-1", "old-2", "new-1", "new-2"):
            shutil.copytree(once("everything", record_everything) / "all.dtps", f"{name}.dtps")
    for name in {"app", "shop", "old", "new"} & set(re.findall(r"(\w+)\.dtps", text)):
        shutil.copytree(once("everything", record_everything) / "all.dtps", f"{name}.dtps")


def test_the_commands_are_found():
    assert "pyprof doctor" in PAGES["README.md"]
    assert "docs/internals/agent.md" in PAGES
    assert sum(map(len, PAGES.values())) > 80


@pytest.mark.parametrize("page", [page for page in PAGES if PAGES[page]])
def test_the_commands_of_a_page(build, page):
    provide("\n".join(PAGES[page]), build)
    results = type_in(*PAGES[page], impatient=True)
    assert len(results) == len(PAGES[page])
    for done in results:
        # Two short runs of one program can differ by more than a gate allows.
        allowed = (0, 1) if "before.dtps after.dtps --fail-above" in done.line else (0,)
        assert done.status in allowed, f"{done.line}\n{done.said}"
        assert "Traceback" not in done.said
        assert done.lives is not False
