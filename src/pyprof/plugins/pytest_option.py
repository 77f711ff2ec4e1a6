"""The options of `pytest --pyprof`. pytest imports this in every run, so it imports nothing until asked."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("pyprof", "profiling with pyprof")
    group.addoption(
        "--pyprof",
        nargs="?",
        const="",
        metavar="INSTRUMENT,...",
        help="profile the run, and list the slowest tests and fixtures with their causes. "
        "--pyprof=allocations adds that instrument",
    )
    group.addoption(
        "--pyprof-dir", default=".", metavar="PATH", help="where to write pytest.dtps (default: .)"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> None:
    """In `pytest --pyprof tests`, the word after the flag is a path, though argparse takes it for a value."""
    if "--pyprof" in args:
        args[:] = ["--pyprof=" if word == "--pyprof" else word for word in args]
        early_config.known_args_namespace.file_or_dir = parser.parse_known_args(args).file_or_dir


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("pyprof") is not None:
        from pyprof.plugins.pytest_run import Marker, Recorder

        config.pluginmanager.register(Marker(), "pyprof-marker")
        if not hasattr(config, "workerinput"):  # xdist's workers are descendants of the recorded process.
            config.pluginmanager.register(Recorder(config), "pyprof-recorder")
