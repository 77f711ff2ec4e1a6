"""From a container's name or id to its first process, as Docker, Podman or crictl tells it."""

import contextlib
import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pyprof.errors import PyprofError, UsageError
from pyprof.text import printable

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_SHORTEST_ID = 4
_PATIENCE_SECONDS = 10
_SANDBOXES = ("runsc", "qemu", "containerd-shim-kata", "cloud-hypervisor", "firecracker")


class _Container(NamedTuple):
    id: str
    pid: int


class Search:
    def __init__(self, name: str) -> None:
        self._name = name
        self.remarks: list[str] = []
        """What kept a tool from answering."""

    def pid(self) -> int | None:
        """None if no tool knows such a container."""
        for tool in (
            filter(shutil.which, ("docker", "podman", "crictl")) if _NAME.fullmatch(self._name) else ()
        ):
            try:
                found = list(self._by_crictl() if tool == "crictl" else self._by_engine(tool))
            except (ValueError, LookupError, TypeError):
                self.remarks.append(f"pyprof could not read what {tool} said of containers.")
                continue
            if len(found) > 1:
                rows = "".join(f"\n  {printable(each.id[:13])}  pid {each.pid}" for each in found)
                raise UsageError(
                    f"{len(found)} containers are named {self._name}. Give -a one of these:{rows}"
                )
            if found:
                return self._checked(found[0], tool)
        return None

    def _by_engine(self, tool: str) -> Iterator[_Container]:
        for each in self._ask(tool, "container", "inspect", self._name) or ():
            # Both take any start of an id, so a short word could find a container by chance.
            if each["Name"].lstrip("/") == self._name or len(self._name) >= _SHORTEST_ID:
                yield _Container(str(each["Id"]), int(each["State"]["Pid"]))

    def _by_crictl(self) -> Iterator[_Container]:
        for each in (self._ask("crictl", "ps", "--output", "json") or {}).get("containers", ()):
            names = each["metadata"]["name"], each.get("labels", {}).get("io.kubernetes.pod.name")
            is_its_id = len(self._name) >= _SHORTEST_ID and each["id"].startswith(self._name)
            if (is_its_id or self._name in names) and _NAME.fullmatch(each["id"]):
                details = self._ask("crictl", "inspect", "--output", "json", each["id"])
                yield _Container(each["id"], int(details["info"]["pid"]))

    def _ask(self, *command: str) -> Any:
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_PATIENCE_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired):
            self.remarks.append(f"{command[0]} did not answer, so its containers were not searched.")
            return None
        if not done.returncode:
            return json.loads(done.stdout)
        if "permission denied" in done.stderr.lower():  # A daemon that is not running has no containers.
            said = printable(done.stderr.strip().rpartition("\n")[2])[:200]
            self.remarks.append(f"{command[0]} could not search its containers: {said}")
        return None

    def _checked(self, container: _Container, tool: str) -> int:
        """A daemon may be on another machine, or in a virtual one, where that pid is another process."""
        if container.pid <= 0:
            raise PyprofError(f"the container {self._name} is not running. Start it with {tool}.")
        inside = "Install pyprof in the container, and launch the program under it there."
        if any(word in _read(container.pid, "cmdline").partition("\0")[0] for word in _SANDBOXES):
            raise PyprofError(
                f"the container {self._name} has a kernel of its own, which hides its processes. {inside}"
            )
        if not container.id or not any(
            container.id in _read(container.pid, file) for file in ("cgroup", "mountinfo")
        ):
            raise PyprofError(
                f"{tool} gives pid {container.pid} for the container {self._name}, but here that is not "
                f"one of its processes: it runs on another machine, or in a virtual one. {inside}"
            )
        return container.pid


def _read(pid: int, file: str) -> str:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    return ""
