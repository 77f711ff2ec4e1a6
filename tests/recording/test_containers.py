"""`-a CONTAINER`, against stand-ins that answer as Docker, Podman and crictl do."""

import json
import os
import sys
import uuid
from pathlib import Path

import pytest

from support.running import exported, pyprof

STAND_IN = """#!{python}
import json, sys
answers = json.loads({answers!r})
if (words := " ".join(sys.argv[1:])) not in answers: sys.exit({refusal!r})
print(json.dumps(answers[words], indent=4))
"""
NAME, ID = f"shop-{uuid.uuid4().hex[:8]}", uuid.uuid4().hex * 2


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Every one of the three tools is a stand-in, so that no real one is asked."""

    def install(tool, answers, refusal="Error: No such container"):
        path = tmp_path / "tools" / tool
        path.parent.mkdir(exist_ok=True)
        path.write_text(STAND_IN.format(python=sys.executable, answers=json.dumps(answers), refusal=refusal))
        path.chmod(0o755)

    install("docker", {})
    install("podman", {})
    install("crictl", {"ps --output json": {"containers": []}})
    monkeypatch.setenv("PATH", f"{tmp_path / 'tools'}:{os.environ['PATH']}")
    return install


@pytest.fixture
def container(start):
    """A process with the mount by which an engine gives a container its host name."""
    if os.geteuid():
        pytest.skip("it needs root")
    Path(ID).mkdir()
    Path(ID, "hostname").write_text("shop")
    script = f"mount --bind {ID}/hostname {ID}/hostname && echo && exec sleep 600"
    return start("unshare", "--mount", "sh", "-c", script, ready=True).pid


def inspected(pid, name=NAME):
    return [{"Id": ID, "Name": name, "State": {"Running": bool(pid), "Pid": pid}}]


def listed(*ids):
    labels = {"io.kubernetes.pod.name": NAME}
    return {"containers": [{"id": each, "metadata": {"name": "app"}, "labels": labels} for each in ids]}


@pytest.mark.parametrize(
    ("tool", "word"),
    [("docker", NAME), ("podman", f"f{ID[:11]}"), ("crictl", NAME)],
    ids=["docker", "podman", "crictl"],
)
def test_a_container_is_found_by_its_name_or_id(install, container, tool, word):
    if tool == "crictl":
        install(
            tool,
            {"ps --output json": listed(ID), f"inspect --output json {ID}": {"info": {"pid": container}}},
        )
    else:
        install(tool, {f"container inspect {word}": inspected(container, "/" * (tool == "docker") + NAME)})
    pyprof("-o", "run", "-T", "100ms", "-activitymonitor", "-a", word)
    assert exported("run.dtps")["processes"][0]["pid"] == container


def test_what_cannot_be_attached_to_is_refused_with_the_reason(install, start):
    bystander = start("sleep", "600").pid
    for pid, words in ((0, "is not running"), (bystander, "it runs on another machine")):
        install("docker", {f"container inspect {NAME}": inspected(pid)})
        assert words in pyprof("-a", NAME, status=1).stderr
    install("docker", {}, "permission denied while trying to connect to the Docker daemon socket")
    said = pyprof("-a", NAME, status=1).stderr
    assert "no process has a name" in said
    assert "docker could not search its containers: permission denied" in said
    details = {f"inspect --output json {each}": {"info": {"pid": bystander}} for each in ("aa", "bb")}
    install("crictl", {"ps --output json": listed("aa", "bb"), **details})
    assert "2 containers are named" in pyprof("-a", NAME, status=2).stderr
