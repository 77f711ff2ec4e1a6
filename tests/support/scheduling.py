"""A pytest plugin: which tests run, and which of them have the machine to themselves."""

from pathlib import Path

import pytest

from pyprof.recording import access


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only each file's first test that is not slow")
    parser.addoption("--only", metavar="FILE", help="run only the tests whose ids are the lines of this file")


def _first_of_each_file(items):
    chosen = {}
    for item in items:
        if not item.get_closest_marker("slow"):
            chosen.setdefault(item.path, item)
    return list(chosen.values())


def _runs_alone(item, is_real_time):
    """At real-time priority pyprof samples on time, whatever else runs. ptrace still takes fewer stacks."""
    keeps_up = is_real_time and "ptrace" not in item.name
    return item.get_closest_marker("timed") or (item.get_closest_marker("counts_samples") and not keeps_up)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = _first_of_each_file(items)
    if file := config.getoption("only"):
        wanted = set(Path(file).read_text().splitlines())
        items[:] = [item for item in items if item.nodeid in wanted]
    is_real_time = not access.real_time_priority()
    alone = {item for item in items if _runs_alone(item, is_real_time)}
    if hasattr(config, "workerinput"):
        items[:] = [item for item in items if item not in alone]
        items.sort(key=lambda item: not item.get_closest_marker("slow"))  # Last, they would leave CPUs idle.
    elif config.pluginmanager.has_plugin("dsession"):
        items[:] = [item for item in items if item in alone]


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    """xdist's workers leave out the timed tests, and its controller runs them once the workers are done.

    It is all one session, so one exit status and one closing line cover both parts.
    """
    result = yield
    if session.config.pluginmanager.has_plugin("dsession"):
        in_workers = session.testscollected
        items = session.perform_collect()
        session.testscollected += in_workers
        for item, following in zip(items, [*items[1:], None], strict=False):
            session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            if session.shouldfail or session.shouldstop:
                raise session.Interrupted(session.shouldfail or session.shouldstop)
    return result
