"""Under `pytest --pyprof`: a span for each test and fixture, and the recording around them."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pyprof import _spans
from pyprof.errors import PyprofError
from pyprof.spans.block import recording
from pyprof.text import storable

TEST, FIXTURE, COLLECTION = "test", "fixture", "collection"
_LONGEST_NAME = 200
_LONGEST_PARAMETER = 40


class Marker:
    def __init__(self) -> None:
        self._teardowns: dict[pytest.FixtureDef[Any], tuple[str, _spans.Owner]] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Iterator[None]:
        span = _begin("[collection]", COLLECTION)
        yield
        _end(*span)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Iterator[None]:
        span = _begin(item.nodeid, TEST)
        yield
        _end(*span)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: "pytest.FixtureDef[Any]", request: Any) -> Iterator[None]:
        if fixturedef.func.__name__ == "get_direct_param_fixture_func":  # It is an argument of parametrize.
            yield
            return
        name = f"fixture {fixturedef.argname}{_parameter(fixturedef, request)}"
        span = _begin(name, FIXTURE)
        yield
        _end(*span)
        # Finalizers run last first, so this precedes the fixture's own.
        fixturedef.addfinalizer(functools.partial(self._begin_teardown, fixturedef, name))

    def _begin_teardown(self, fixturedef: "pytest.FixtureDef[Any]", name: str) -> None:
        self._teardowns[fixturedef] = _begin(f"{name} (teardown)", FIXTURE)

    def pytest_fixture_post_finalizer(self, fixturedef: "pytest.FixtureDef[Any]") -> None:
        if span := self._teardowns.pop(fixturedef, None):
            _end(*span)


def _begin(name: str, category: str) -> tuple[str, "_spans.Owner"]:
    """Called from a plain function, a span has its thread to itself. The end of a long name says most."""
    name = storable(name if len(name) <= _LONGEST_NAME else f"…{name[-_LONGEST_NAME:]}")
    return name, _spans.begin(name, category, True)


def _end(name: str, span: "_spans.Owner") -> None:
    span.end(name, "")


def _parameter(fixturedef: "pytest.FixtureDef[Any]", request: Any) -> str:
    """As in a test's name: a plain value, or else the fixture's name and the value's position."""
    if not hasattr(request, "param"):
        return ""
    index, value = request.param_index, request.param
    if isinstance(ids := fixturedef.ids, tuple | list) and index < len(ids) and ids[index] is not None:
        value = ids[index]
    is_plain = value is None or type(value) in (str, int, float, bool)
    return f"[{str(value)[:_LONGEST_PARAMETER]}]" if is_plain else f"[{fixturedef.argname}{index}]"


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        names = [name.strip() for name in config.getoption("pyprof").split(",") if name.strip()]
        self._instruments = (
            ["timeprofiler", "allthreadstates", "activitymonitor", "spans", *names] if names else []
        )
        self._directory = config.invocation_params.dir / config.getoption("pyprof_dir")
        self._recording = contextlib.ExitStack()
        self._bundle: Path | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        try:
            self._bundle = self._recording.enter_context(
                recording("pytest", self._instruments, self._directory)
            )
        except PyprofError as error:
            raise pytest.UsageError(f"--pyprof: {error}") from None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._bundle:
            return
        try:
            self._recording.close()
            from pyprof.plugins.slow_tests import section

            lines = section(self._bundle)
        except PyprofError as error:  # The tests' own result stands.
            lines = [f"pyprof: {error}"]
        terminalreporter.write_sep("=", "pyprof")
        for line in lines:
            terminalreporter.write_line(line)

    def pytest_unconfigure(self) -> None:
        with contextlib.suppress(PyprofError):
            self._recording.close()
