"""Who runs pyprof in a guest, and what the kernel allows them."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

NOBODY = 65534
OF_A_CONTAINER = frozenset({"chown", "dac_override", "fowner", "kill", "setgid", "setpcap", "setuid"})
"""The capabilities that Docker leaves to root, without those for networks and devices."""


@dataclass(frozen=True)
class Setting:
    is_root: bool = False
    capabilities: frozenset[str] | None = None
    """Root's, if it has not all of them."""
    perf_event_paranoid: int = 3
    ptrace_scope: int = 0
    kptr_restrict: int = 0
    locked_kb: int | None = None
    """`ulimit -l`, if not the kernel's own: 64 kB up to Linux 5.15, and then 8 MB."""
    rtprio: int = 0

    def __str__(self) -> str:
        who = "root" if self.is_root else "user"
        if self.capabilities is not None:
            added = sorted(self.capabilities - OF_A_CONTAINER)
            who = " with ".join(["root of a container", *map(str.upper, added)])
        words = [who, f"paranoid {self.perf_event_paranoid}", f"Yama {self.ptrace_scope}"]
        for name in ("kptr_restrict", "locked_kb", "rtprio"):
            if getattr(self, name) != getattr(Setting, name):
                words.append(f"{name} {getattr(self, name)}")
        return ", ".join(words)

    def start(self, *command: str | Path, folder: Path) -> subprocess.Popen[str]:
        """Changes the settings of the whole kernel, so it refuses to run anywhere but in a guest."""
        if not is_in_a_guest():
            raise SystemExit("This changes the kernel's settings. Run scripts/check_machines.py instead.")
        for name in ("perf_event_paranoid", "yama/ptrace_scope", "kptr_restrict"):
            Path("/proc/sys/kernel", name).write_text(str(getattr(self, Path(name).name)))
        prefix = ["prlimit", f"--rtprio={self.rtprio}"]
        if self.locked_kb is not None:
            prefix.append(f"--memlock={self.locked_kb * 1024}")
        if not self.is_root:
            prefix += ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        elif self.capabilities is not None:
            prefix += ["setpriv", "--bounding-set=" + ",+".join(["-all", *self.capabilities])]
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [*prefix, *command], cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )


def is_in_a_guest() -> bool:
    return "pyprof.guest" in Path("/proc/cmdline").read_text().split()
