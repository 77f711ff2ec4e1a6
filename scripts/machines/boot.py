"""Boots a kernel under software emulation, with no network, and runs one shell script in it as root.

The guest's clock counts its instructions, at one a nanosecond. So it finds itself on a machine of ordinary
speed, however slow the emulation and however busy the host. Only while it is idle does the host's time count.
"""

import lzma
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from machines import debian

RESULTS = Path("/results")
"""Where the guest sees the one folder of the host that it can write."""


@dataclass(frozen=True)
class Emulator:
    package: str
    command: tuple[str, ...]
    console: str


EMULATORS = {
    "amd64": Emulator(
        "qemu-system-x86", ("qemu-system-x86_64", "-cpu", "Nehalem", "-L", "/usr/share/seabios"), "ttyS0"
    ),
    "arm64": Emulator(
        "qemu-system-arm",
        ("qemu-system-aarch64", "-machine", "virt,gic-version=3", "-cpu", "max,pauth-impdef=on"),
        "ttyAMA0",
    ),
}
"""By Debian's name for the architecture."""

_KERNEL_ARGUMENTS = ("loglevel=3", "panic=-1", "mitigations=off", "cryptomgr.notests", "init_on_alloc=0")
"""The last three only save time."""
_XZ_MAGIC = b"\xfd7zXZ\0"
_MODULES = (
    *("virtio", "virtio_ring", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci"),
    *("netfs", "fscache", "9pnet", "9pnet_virtio", "9p"),
)
"""What shared folders need, each after those that it uses. A kernel lacks some, or has them built in."""
_OF_THE_ROOT = ("usr", "bin", "sbin", "lib", "lib64", "etc/alternatives")
_ACCOUNTS = {
    "passwd": "root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost guest\n",
}
_START = """\
#!/busybox sh
set -e
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sysfs /sys
/busybox mount -t devtmpfs devtmpfs /dev
/busybox mkdir /dev/pts /dev/shm
/busybox mount -t devpts devpts /dev/pts
/busybox mount -t tmpfs tmpfs /dev/shm
/busybox mount -t tmpfs tmpfs /tmp
/busybox ln -s /proc/self/fd /dev/fd
/busybox hostname guest
/busybox ip link set lo up
"""
_END = f"""\
cd /tmp
export PATH=/usr/bin:/usr/sbin:/bin:/sbin HOME=/tmp LANG=C.UTF-8
set +e
(/bin/sh /job </dev/null 2>&1; echo $? >{RESULTS}/status) | /busybox cat
/busybox poweroff -f
"""


@dataclass(frozen=True)
class Guest:
    kernel: Path
    """A folder from `debian.kernel`."""
    architecture: str = "amd64"
    cpus: int = 4
    root: Path = Path("/")
    """Where its /usr and the like come from. They are read-only, and the rest is in its memory."""
    folders: tuple[Path, ...] = ()
    """More folders of the host, read-only at their own paths."""
    kernel_arguments: tuple[str, ...] = ()
    emulator_arguments: tuple[str, ...] = ()


def run(guest: Guest, job: str, results: Path, timeout: float = 4 * 3600) -> int:
    """The job's exit status. Its output goes to ours, and what it leaves in RESULTS goes to `results`."""
    emulator = EMULATORS[guest.architecture]
    if not shutil.which(emulator.command[0]):
        raise SystemExit(f"Install the package {emulator.package} first.")
    qemu = debian.qemu(emulator.package)
    arguments = [f"console={emulator.console}", *_KERNEL_ARGUMENTS, *guest.kernel_arguments]
    shares = _shares(guest) | {RESULTS: results}
    status = results / "status"
    status.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as work:
        command = [
            str(qemu / "usr/bin" / emulator.command[0]),
            *("-L", str(qemu / "usr/share/qemu"), *emulator.command[1:]),
            *("-accel", "tcg", "-icount", "shift=0", "-smp", str(guest.cpus), "-m", "3G", "-no-reboot"),
            *("-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio"),
            *("-kernel", str(_image(guest, Path(work)))),
            *("-initrd", str(_initial_root(guest, job, shares, Path(work)))),
            *("-append", " ".join(arguments)),
            *guest.emulator_arguments,
        ]
        for number, (inside, outside) in enumerate(shares.items()):
            path = str(outside).replace(",", ",,")
            mode = "" if inside == RESULTS else ",readonly=on"
            share = f"local,path={path},mount_tag=share{number},security_model=none,multidevs=remap{mode}"
            command += ["-virtfs", share]
        subprocess.run(command, stdin=subprocess.DEVNULL, timeout=timeout, check=True)
    if not status.exists():
        raise SystemExit("The guest stopped before its job had ended.")
    return int(status.read_text())


def _image(guest: Guest, work: Path) -> Path:
    """An x86 kernel is unpacked here, since that would be half of its boot under emulation."""
    image = next(guest.kernel.glob("boot/vmlinuz-*"))
    if guest.architecture != "amd64":
        return image
    packed = image.read_bytes()
    (work / "vmlinux").write_bytes(lzma.LZMADecompressor().decompress(packed[packed.index(_XZ_MAGIC) :]))
    return work / "vmlinux"


def _shares(guest: Guest) -> dict[Path, Path]:
    """The host's folder for each of the guest's, parents first."""
    shares = {
        Path("/", name): guest.root / name
        for name in _OF_THE_ROOT
        if (guest.root / name).is_dir() and not (guest.root / name).is_symlink()
    }
    for folder in sorted(guest.folders):
        if not any(folder.is_relative_to(shared) for shared in shares):
            shares[folder] = folder
    return shares


def _initial_root(guest: Guest, job: str, shares: dict[Path, Path], work: Path) -> Path:
    root = work / "root"
    for name in ("proc", "sys", "dev", "tmp", "etc", "root"):  # The kernel's own /root is closed to users.
        (root / name).mkdir(parents=True)
    for name in _OF_THE_ROOT:
        if (guest.root / name).is_symlink():
            (root / name).symlink_to((guest.root / name).readlink())
    for name, text in _ACCOUNTS.items():
        (root / "etc" / name).write_text(text)
    if (libraries := guest.root / "etc/ld.so.cache").exists():
        shutil.copy(libraries, root / "etc")
    shutil.copy(guest.kernel / "bin/busybox", root)
    (root / "job").write_text(job)

    steps = []
    modules = {path.stem: path for path in guest.kernel.rglob("*.ko")}
    for name in filter(modules.__contains__, _MODULES):
        shutil.copy(modules[name], root)
        steps.append(f"/busybox insmod /{name}.ko\n")
    for number, inside in enumerate(shares):
        options = "trans=virtio,msize=262144" + ("" if inside == RESULTS else ",ro,cache=loose")
        place = shlex.quote(str(inside))
        steps.append(f"/busybox mkdir -p {place}\n/busybox mount -t 9p -o {options} share{number} {place}\n")
    (root / "init").write_text(_START + "".join(steps) + _END)
    (root / "init").chmod(0o755)

    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    archive = work / "initrd"
    pack = ["cpio", "--create", "--quiet", "--format=newc", "--owner=0:0", f"--file={archive}"]
    subprocess.run(pack, input=names, text=True, cwd=root, check=True)
    return archive
