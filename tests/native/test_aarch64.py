"""The aarch64 build, under qemu-user. That has no perf events and no ptrace, so programs walk themselves."""

import shutil
import subprocess

import pytest

from support.once import once
from support.running import PROGRAMS

ROOT = PROGRAMS.parent.parent
NATIVE = ROOT / "src/pyprof/native"
GCC = ["aarch64-linux-gnu-gcc", "-D_GNU_SOURCE", f"-I{NATIVE}"]
# The architecture's own signature algorithm is very slow to emulate.
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "max,pauth-impdef=on"]
BUSY = ["busy", "sized_at_run_time", "large_frame", "leaf"]
SCENES = {
    "through_libc": ["qsort_r", "compare"],
    "through_signal": ["faulting_leaf", "on_fault", "handler"],
    "through_no_table": ["no_table"],
}
STYLES = ["-fomit-frame-pointer", "-fno-omit-frame-pointer", "-mbranch-protection=standard"]

pytestmark = pytest.mark.skipif(
    not (shutil.which(GCC[0]) and shutil.which(QEMU[0])), reason=f"this machine lacks {GCC[0]} or {QEMU[0]}"
)


def compiled(*arguments):
    return once(arguments, lambda folder: subprocess.run([*GCC, *arguments], check=True, cwd=folder))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("scene", SCENES)
def test_interrupted_stacks_are_the_known_chain(scene, style):
    walker = compiled(
        "-c", *NATIVE.glob("base/*.c"), *NATIVE.glob("walk/*.c"), NATIVE / "walk/arch/aarch64.c"
    )
    flags = ["-O2", style, "-fno-optimize-sibling-calls", "-rdynamic"]
    program = compiled(*flags, PROGRAMS / "walk_itself.c", *sorted(walker.glob("*.o"))) / "a.out"
    stacks = [
        line.split()
        for line in subprocess.check_output([*QEMU, program, scene, "64"], text=True).splitlines()
    ]
    # Past code with no table, only a frame pointer leads on.
    is_cut = (scene, style) == ("through_no_table", "-fomit-frame-pointer")
    outer = ["cut"] if is_cut else ["whole", "_start", "__libc_start_main", "main"]
    possible = [[*outer, scene, *SCENES[scene], *BUSY[:depth]] for depth in range(1, len(BUSY) + 1)]
    assert len(stacks) == 64
    assert [stack for stack in stacks if stack not in possible] == []
