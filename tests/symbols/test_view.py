import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pyprof.symbols.view import ProcessView

WAITING = ("sh", "-c", "echo; read line")


def content(view, path):
    if file := view.open(str(path)):
        with file:
            return file.read()
    return None


def test_files_open_after_the_process_has_gone(start, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/note").write_text("text")
    (tmp_path / "link").symlink_to("home/note")
    process = start(*WAITING, ready=True, cwd="home")
    view = ProcessView.of(process.pid)
    process.communicate("\n")
    assert [content(view, path) for path in ("note", "../link", tmp_path / "link")] == [b"text"] * 3
    assert ProcessView.of(process.pid) is None


def test_only_regular_files_open():
    os.mkfifo("fifo")
    os.symlink("loop", "loop")
    view = ProcessView.of(os.getpid())
    for path in "fifo", "loop", ".", "/", "missing", "/dev/null", "/proc/self/status", "a\0b", "\ud800":
        assert view.open(path) is None


def test_views_share_descriptors_and_free_them():
    before = set(os.listdir("/proc/self/fd"))
    views = [ProcessView.of(os.getpid()) for _ in range(100)]
    assert len(os.listdir("/proc/self/fd")) <= len(before) + 2
    views.clear()
    assert set(os.listdir("/proc/self/fd")) <= before


def test_another_mount_namespace_is_seen_even_after_its_last_process(start, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a mount namespace")
    (tmp_path / "place").mkdir()
    (tmp_path / "place/note").write_text("outside")
    script = "mount -t tmpfs none place && printf inside > place/note && echo && read line"
    process = start("unshare", "--mount", "sh", "-c", script, ready=True)
    view = ProcessView.of(process.pid)
    process.communicate("\n")
    assert content(view, "place/note") == b"inside"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may change its root")
def test_no_path_leads_out_of_the_root(start, tmp_path):
    (tmp_path / "jail/home").mkdir(parents=True)
    (tmp_path / "note").write_text("outside")
    (tmp_path / "jail/note").write_text("inside")
    (tmp_path / "jail/home/absolute").symlink_to("/note")
    (tmp_path / "jail/home/climbing").symlink_to("../../note")
    script = "import os; os.chroot('jail'); os.chdir('/home'); print(flush=True); input()"
    view = ProcessView.of(start(sys.executable, "-c", script, ready=True).pid)
    assert [content(view, path) for path in ("absolute", "climbing", "/../note")] == [b"inside"] * 3
    assert content(view, tmp_path / "note") is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may start a process as another user")
def test_the_users_rights_apply(start):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "closed").mkdir(0o700)
        files = {
            "public": (0o644, 0),
            "private": (0o640, 0),
            "shared": (0o640, 4242),
            "closed/in": (0o644, 0),
        }
        for file, (mode, group) in files.items():
            (folder / file).write_text("text")
            (folder / file).chmod(mode)
            os.chown(folder / file, 0, group)
        groups = os.getgroups()
        process = start(*WAITING, ready=True, cwd=folder, user=65534, group=65534, extra_groups=[4242])
        view = ProcessView.of(process.pid)
        assert {file for file in files if content(view, file)} == {"public", "shared"}
        assert (folder / "closed/in").read_text() == "text"
        assert os.getgroups() == groups
