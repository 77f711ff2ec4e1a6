"""What a less privileged target, or another user, cannot get from a pyprof that runs as root."""

import contextlib
import mmap
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from pyprof.bundle import directory
from pyprof.bundle.writer import Writer
from pyprof.native.files import AGENT
from pyprof.recording.agent import settings as agent_settings
from pyprof.recording.agent.agents import Agents
from pyprof.symbols.view import ProcessView
from support.fuzz.memories import agent_memory
from support.fuzz.shared_memory import door, offer, recording
from support.nobody import NOBODY
from support.puppets import BUNDLE, rows
from support.running import PROGRAMS, pyprof

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root may act as another user")


@contextlib.contextmanager
def as_nobody():
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


@contextlib.contextmanager
def stranger(act):
    """Another user's process does something, and lives on until the block ends."""
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        try:
            ours.close()
            os.setuid(NOBODY)
            _kept = act()
            theirs.send(b"done")
            theirs.recv(1)
        finally:
            os._exit(0)
    theirs.close()
    try:
        with ours:
            assert ours.recv(4) == b"done"
            yield
    finally:
        os.waitpid(child, 0)


@pytest.fixture
def public():
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture
def memory():
    with open(agent_memory().file(), "rb") as file, mmap.mmap(file.fileno(), 1):
        yield file.fileno()


@as_root
def test_a_worker_that_has_given_up_root_gets_no_source_that_only_root_may_read(public):
    for name, mode in ("open", 0o644), ("secret", 0o600):
        (public / name).write_text(f"while time.process_time() < end: pass  # the {name} text\n")
        (public / name).chmod(mode)
    worker = PROGRAMS / "gives_up_root.py"
    pyprof("-timeprofiler", "-T", 0, "-o", BUNDLE.stem, sys.executable, "-S", worker, *public.iterdir())
    texts = "\n".join(row.text for row in rows("SELECT text FROM sources"))
    assert "the open text" in texts
    assert "the secret text" not in texts
    assert rows("SELECT 1 FROM files WHERE path LIKE '%/secret'")


@as_root
def test_lost_rights_are_remembered_after_the_process_has_gone(start, public):
    (public / "secret").write_text("text")
    (public / "secret").chmod(0o600)
    script = f"import os; input(); os.setuid({NOBODY}); print(flush=True); input()"
    process = start(sys.executable, "-S", "-c", script)
    view = ProcessView.of(process.pid)
    view.open(str(public / "secret")).close()
    print(file=process.stdin, flush=True)
    process.stdout.readline()
    view.rights.look_if_due(2**63)
    process.communicate("\n")
    assert view.open(str(public / "secret")) is None


@as_root
@pytest.mark.parametrize(("listener", "is_given"), [(contextlib.nullcontext, True), (as_nobody, False)])
def test_the_agent_gives_its_memory_only_to_the_recorders_user(listener, is_given):
    """After pyprof has ended, its socket's name is free, while a program may still have the settings."""
    settings = agent_settings.text_of({"heap": "", "heap.step": "0"})
    with socket.socket(socket.AF_UNIX) as line:
        line.bind(door(is_agents=True))
        with listener():
            line.listen()
        environment = {"LD_PRELOAD": str(AGENT), "PYPROF_AGENT": settings}
        subprocess.run([sys.executable, "-S", "-c", ""], env=environment, check=True)
        line.setblocking(False)
        with line.accept()[0] as caller:
            descriptors = socket.recv_fds(caller, 1, 1)[1]
    for descriptor in descriptors:
        os.close(descriptor)
    assert bool(descriptors) == is_given


@as_root
def test_another_users_offers_are_not_read_and_take_few_descriptors(memory):
    with recording(instruments=("calls",)) as made:
        agents, before = made.parts[Agents], psutil.Process().num_fds()
        with stranger(lambda: [offer(door(is_agents=True), memory) for _ in range(400)]):
            made.tick()
            assert psutil.Process().num_fds() - before < 140
            assert agents.sessions == []
            offer(door(is_agents=True), memory)
            made.tick()
            assert len(agents.sessions) == 1
    assert len(rows("SELECT * FROM processes")) == 1


@as_root
def test_callers_that_say_nothing_do_not_keep_the_target_out(memory):
    def call():
        line = socket.socket(socket.AF_UNIX)
        line.connect(door(is_agents=True))
        return line

    with recording(instruments=("calls",)) as made, stranger(lambda: [call() for _ in range(600)]):
        offer(door(is_agents=True), memory)
        made.tick()
        made.tick()
        assert len(made.parts[Agents].sessions) == 1


def test_one_process_cannot_share_without_limit(memory):
    with recording(instruments=("calls",)) as made:
        for _ in range(100):
            offer(door(is_agents=True), memory)
        made.tick()
        assert len(made.parts[Agents].sessions) == 16


def test_offers_that_never_stop_do_not_hold_off_the_end(memory, monkeypatch):
    with recording(instruments=("calls",)) as made:
        agents, rounds = made.parts[Agents], []
        take = agents._take_messages

        def take_with_one_more():
            rounds.append(offer(door(is_agents=True), memory))
            assert len(rounds) < 100
            return take()

        monkeypatch.setattr(agents, "_take_messages", take_with_one_more)
    assert len(rounds) > 2


@pytest.mark.parametrize("is_agents", [True, False])
def test_a_descriptor_that_is_not_sealed_memory_is_closed_unread(is_agents):
    reading, writing = os.pipe()
    with recording() as made, open(writing, "wb", 0) as pipe:
        offer(door(is_agents), reading)
        os.close(reading)
        made.tick()
        with pytest.raises(BrokenPipeError):
            pipe.write(b"x")


def test_a_link_put_in_the_place_of_the_new_database_is_not_written_through(monkeypatch):
    with contextlib.closing(sqlite3.connect("other.sqlite")) as other:
        other.execute("CREATE TABLE precious (value)")
    before, create = Path("other.sqlite").read_bytes(), directory.create_private

    def create_and_lose(path):
        descriptor = create(path)
        path.rename("moved")
        path.symlink_to(Path("other.sqlite").absolute())
        return descriptor

    monkeypatch.setattr(directory, "create_private", create_and_lose)
    BUNDLE.mkdir()
    with pytest.raises(OSError, match="was replaced"):
        Writer(BUNDLE, 10**6)
    assert Path("other.sqlite").read_bytes() == before


def test_no_environment_variable_is_recorded():
    everything = ["-timeprofiler", "-activitymonitor", "-leaks", "-calls", "-coverage", "-spans", "-mpi"]
    target = [sys.executable, "-S", "-c", "import os; dict(os.environ)", "an-argument"]
    pyprof(*everything, "-T", 0, *target, env=os.environ | {"SOME_TOKEN": "its-secret-value"})
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert b"an-argument" in written
    assert b"its-secret-value" not in written
    assert b"SOME_TOKEN" not in written
