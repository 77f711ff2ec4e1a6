"""`%%pyprof` in a real kernel."""

import html
import sys
from pathlib import Path

import pytest
from jupyter_client.manager import KernelManager

from support.running import exported, flat

CELL = """%%pyprof
total = 0

def score(rounds):
    end = time.thread_time() + rounds
    while time.thread_time() < end: sum(range(3000))  # <b>hot</b>

score(0.4)
total + 7
"""


@pytest.fixture
def execute(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    kernel = KernelManager(transport="ipc", ip="kernel", connection_file="kernel.json")
    kernel.kernel_spec.argv[0] = sys.executable
    kernel.start_kernel()
    client = kernel.client()
    client.start_channels()
    client.wait_for_ready(120)

    def execute(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=120)["content"]
        contents = [each["content"] for each in messages]
        shown = [each["data"] for each in contents if "data" in each]
        return reply, "".join(each.get("text", "") for each in contents), shown

    assert execute("%load_ext pyprof\nimport time")[0]["status"] == "ok"
    yield execute
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


def test_a_cell_gets_its_findings_lines_and_flame_graph_and_runs_as_it_would(execute):
    reply, text, (graph, value) = execute(CELL)
    assert reply["status"] == "ok"
    assert text.startswith("FINDINGS")
    assert "In[2]:6 while time.thread_time() < end: sum(range(3000))" in flat(text)
    assert "event loop" not in text
    assert "score" in html.unescape(graph["text/html"])
    assert "run_cell" not in graph["image/svg+xml"].partition(">score<")[0]
    assert "Warning" not in text
    assert value["text/plain"] == "7"
    assert execute("total, score.__name__")[2] == [{"text/plain": "(0, 'score')"}]
    assert not list(Path().glob("*.dtps"))

    reply, text, _ = execute(
        "%pyprof -o kept -allocations kept = {'{total}': bytearray(10**8), 0: score(0.1)}"
    )
    assert "more than one file" not in text
    assert "<timed statement 1>:1 kept = {'{total}'" in flat(text)
    assert "allocations" in exported("kept.dtps")["instruments"]
    assert "ALLOCATIONS" in text
    assert execute("list(kept)")[2] == [{"text/plain": "['{total}', 0]"}]

    reply, text, _ = execute("%%pyprof\nscore(0.2)\n1 / 0")
    assert reply["ename"] == "ZeroDivisionError"
    assert "score" in text

    reply, text, _ = execute("%%pyprof -alocations\nran = True")
    assert "Did you mean -allocations?" in text
    assert execute("'ran' in dir()")[2] == [{"text/plain": "False"}]
