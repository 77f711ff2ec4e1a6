"""Does what a remedy says, as a reader would: nothing is known here but its words."""

import re
from dataclasses import replace
from typing import Any

from machines.setting import Setting


def ways_to_follow(remedy: str, setting: Setting) -> list[Setting]:
    """The setting that each of its alternatives leads to."""
    changed = (_followed(words, setting) for words in re.split(r", or ", remedy))
    return [each for each in changed if each != setting]


def _followed(words: str, setting: Setting) -> Setting:
    changes: dict[str, Any] = {
        name: int(value) for name, value in re.findall(r"kernel\.(?:yama\.)?(\w+)=(-?\d+)", words)
    }
    if added := re.findall(r"--cap-add (\w+)", words):
        changes["capabilities"] = (setting.capabilities or frozenset()) | {name.lower() for name in added}
    if "with sudo" in words:
        changes["is_root"] = True
    if limit := re.search(r"ulimit -l (\d+)", words):
        changes["locked_kb"] = int(limit[1])
    if priority := re.search(r"rtprio to (\d+)", words):
        changes["rtprio"] = int(priority[1])
    return replace(setting, **changes)
