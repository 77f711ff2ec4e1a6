"""Puts the page together: its styles, its scripts and its data, all inline."""

import base64
import hashlib
import html
import inspect
from pathlib import Path
from string import Template
from typing import BinaryIO

from pyprof.bundle.reader import Bundle
from pyprof.report.draft import Draft
from pyprof.report.exact_bars import add_events
from pyprof.report.limits import Limits
from pyprof.report.overview import about, packed_findings
from pyprof.report.packing import Json, pack
from pyprof.report.stacks import packed_stacks
from pyprof.text import printable

MOST_DATA_BYTES = 19_000_000

_ASSETS = Path(__file__).with_name("assets")
_MOST_HALVINGS = 3


def write(bundle: Bundle, out: BinaryIO, limits: Limits | None = None) -> list[str]:
    """Gives notes for the user: what had to be merged."""
    limits = limits or Limits()
    for _ in range(_MOST_HALVINGS + 1):
        data = _gather(bundle, limits)
        if len(packed := base64.b64encode(pack(data))) <= MOST_DATA_BYTES:
            break
        limits = limits.halved()
    # The scripts share one scope. Views register themselves as they load, and main.js starts the page.
    folders = (Path(inspect.getfile(add)).parent for add in bundle.parts("page").values())
    views = [script for folder in dict.fromkeys(folders) for script in sorted(folder.glob("*.js"))]
    script = _joined([*_assets("core/*.js", "timeline/*.js", "views/*.js"), *views, _ASSETS / "main.js"])
    style = _joined(_assets("styles/*.css"))
    text = Template((_ASSETS / "page.html").read_text("utf-8")).substitute(
        title=html.escape(printable(data["about"]["name"])),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=packed.decode(),
    )
    out.write(text.encode())
    return list(data["merged"])


def _gather(bundle: Bundle, limits: Limits) -> Json:
    draft = Draft(bundle, limits)
    draft.data |= {"findings": packed_findings(draft), "stacks": packed_stacks(draft)}
    for add in bundle.parts("page").values():
        add(draft)
    add_events(draft)
    code = draft.code.packed(bundle.sources, limits.source_lines, draft.notes)
    merged = list(dict.fromkeys(draft.notes))
    return {"about": about(draft), **draft.data, "code": code, "charts": draft.charts, "merged": merged}


def _assets(*patterns: str) -> list[Path]:
    return [file for pattern in patterns for file in sorted(_ASSETS.glob(pattern))]


def _joined(files: list[Path]) -> str:
    return "\n".join(file.read_text("utf-8") for file in files)


def _hash(text: str) -> str:
    """For the content security policy, which lets nothing else run, and nothing be fetched."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
