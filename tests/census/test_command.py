"""`pyprof heap` as a user runs it."""

import hashlib
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pyprof.census import graph
from support.dumps import activity, started
from support.heaps import heaps_of
from support.interpreters import python
from support.running import PROGRAMS, pyprof

WAIT = "\nimport os; print('ready', flush=True); os.read(0, 1)"
CACHE = "CACHE = {number: b'secret %9d' % number * 60 for number in range(20_000)}"


def test_the_answer_comes_first_and_nothing_is_woken_or_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.py").write_text(CACHE + WAIT)
    with started(sys.executable, "-S", "shop.py") as child:
        before = activity(child.pid)
        text = pyprof("heap", child.pid).stdout
        assert activity(child.pid) == before
    assert re.match(r"  shop\.CACHE alone keeps 2\d\.\d MiB alive", text.splitlines()[1])
    assert "No change was seen" in text
    assert "secret" not in text
    assert os.listdir() == ["shop.py"]


def test_an_ordinary_user_reads_a_process_of_their_own_but_no_other(nobody):
    with started(*nobody.prefix, nobody.python, "-S", "-c", CACHE + WAIT) as child:
        [process] = json.loads(nobody.pyprof("heap", child.pid, "--format", "json").stdout)["processes"]
    assert process["holders"][0]["path"] == "__main__.CACHE"
    assert sum(process["rss"].values()) == pytest.approx(process["rss_bytes"], rel=0.05)
    if os.geteuid() == 0:
        with started(sys.executable, "-S", "-c", WAIT) as child:
            assert "no permission" in nobody.pyprof("heap", child.pid, status=1).stderr


def test_descendants_are_read_and_what_a_fork_shares_stays_shared():
    script = f"{CACHE}\nimport os\nif os.fork(): os.wait()\nOWN = b'x' * (40 << 20){WAIT}"
    with started("sh", "-c", '"$@"; :', "sh", sys.executable, "-S", "-c", script) as child:
        family = psutil.Process(child.pid).children(recursive=True)
        before = sum(each.memory_full_info().uss for each in family)
        shell, parent, fork = heaps_of(child.pid)
        assert sum(each.memory_full_info().uss for each in family) - before < 2 << 20
    assert (shell["problem"], shell["holders"]) == ("does not run Python", [])
    assert [each["holders"][0]["path"] for each in (parent, fork)] == ["__main__.CACHE", "__main__.OWN"]
    assert 20 << 20 < fork["copy_on_write_bytes"] < 35 << 20
    assert sum(fork["rss"].values()) == pytest.approx(fork["rss_bytes"], rel=0.02)


def test_names_stay_text():
    script = r"""
name = "\x1b[2J\x9b\u202e\n"
holder = type(name, (), {"__module__": name})()
setattr(holder, name + "\udc80", [type(holder)() for _ in range(50_000)])
globals()[name] = holder
del holder
"""
    with started(sys.executable, "-S", "-c", script + WAIT) as child:
        text = pyprof("heap", child.pid).stdout
        assert json.dumps(heaps_of(child.pid), ensure_ascii=False).encode()
    assert r"__main__.\x1b[2J\x9b\u202e\n.\x1b[2J" in text
    assert not re.search("[\x1b\x9b\u202e]", text)


def test_an_old_python_gets_its_rss_and_a_remedy():
    with started(python("3.8"), "-S", "-c", WAIT) as child:
        done = pyprof("heap", child.pid, status=1)
    assert "it takes 3.11 to 3.15" in done.stdout
    assert "free, in Python's arenas" in done.stdout
    assert f"pyprof -allocations -a {child.pid}" in done.stderr


def test_a_heap_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(graph, "room_bytes", lambda: 1 << 20)
    with started(sys.executable, "-S", "-c", CACHE + WAIT) as child:
        [process] = heaps_of(child.pid)
    assert "too many objects: reading them would take over 1.00 MiB" in process["problem"]
    assert process["rss"]


@pytest.mark.slow
def test_a_busy_server_replies_the_same_and_its_changes_are_told():
    server = python("system"), "-S", "-W", "ignore", PROGRAMS / "forking_server.py"
    with started(*server, at_rest=False) as child, ThreadPoolExecutor() as pool:
        walks = pool.submit(lambda: [heaps_of(child.pid)[0] for _ in range(20)])
        number = 0
        while not walks.done() or number < 10:
            os.write(child.stdin.fileno(), b"%d\n" % (number := number + 1))
            rows = [(index, str(index * number)) for index in range(2000)]
            assert child.stdout.readline().strip().decode() == hashlib.sha256(repr(rows).encode()).hexdigest()
    found = walks.result()
    assert sum(process["holders"][0]["path"] == "forking_server.CACHE" for process in found) >= 15
    assert sum(process["changed"]["freed_after_read"] for process in found) > 0
