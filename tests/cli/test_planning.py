import shlex
from pathlib import Path

import pytest
from hypothesis import given, strategies

from pyprof.cli import planning, table
from pyprof.cli.parsing import parse
from pyprof.cli.scanning import scan
from pyprof.errors import UsageError
from pyprof.instruments.catalog import INSTRUMENTS
from pyprof.recording.plan import AllProcesses, Attach, Launch, Plan

SECOND_NS = 10**9


def plan(line):
    return planning.plan_of(parse(scan(shlex.split(line))))


def test_every_flag_reaches_the_plan():
    assert plan("-T 8s -I 500 -d /tmp -o app -timestamp --sampler PY-SPY -timeprofiler -a myapp") == Plan(
        Attach("myapp"), ("timeprofiler",), 8 * SECOND_NS, 500_000, Path("/tmp"), "app", True, "py-spy"
    )


def test_no_target_is_all_processes():
    assert plan("-timeprofiler") == Plan(
        AllProcesses(), ("timeprofiler",), 10 * SECOND_NS, interval_is_optional=True
    )


def test_a_bare_launch_has_no_limit():
    usual = tuple(entry.name for entry in INSTRUMENTS if entry.in_bare_launch)
    defaults = dict.fromkeys(
        ["stacks_are_optional", "all_thread_states", "waits_are_optional", "interval_is_optional"], True
    )
    assert plan("python app.py") == Plan(Launch(("python", "app.py")), usual, None, **defaults)


def test_a_bare_attach_is_a_bare_launch_without_mpi_for_ten_seconds():
    made = plan("-a 1")
    assert made.instruments == ("activitymonitor", "spans", "timeprofiler")
    assert (made.duration_ns, made.all_thread_states) == (10 * SECOND_NS, True)


def test_waits_are_a_default_only_where_no_instrument_is_named():
    assert not plan("-timeprofiler ls").all_thread_states
    assert not plan("-kernelstacks ls").all_thread_states
    assert not plan("-allthreadstates ls").waits_are_optional


@pytest.mark.parametrize("instrument", [entry.name for entry in INSTRUMENTS])
def test_no_instrument_limits_a_launch(instrument):
    assert plan(f"-{instrument} ls").duration_ns is None


def test_an_attach_lasts_ten_seconds_unless_it_only_counts():
    assert plan("-leaks -calls -a 1").duration_ns == 10 * SECOND_NS
    assert plan("-calls -a 1").duration_ns is None


def test_zero_is_no_limit():
    assert plan("-T 0 -timeprofiler -a 1").duration_ns is None


def test_an_instrument_named_twice_runs_once():
    assert plan("-timeprofiler --timeprofiler ls").instruments == ("timeprofiler",)


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("-timeprofiler ls -l -T 4", "ls -l -T 4"),
        ("ls -- -h '' --clean", "ls -- -h '' --clean"),
        ("-- export x", "export x"),
        ("-T 1 export x", "export x"),
        ("-- -odd --", "-odd --"),
    ],
)
def test_options_end_at_the_executable(line, command):
    assert plan(line).target == Launch(tuple(shlex.split(command)))


@pytest.mark.parametrize("words", ["-T 5", "-T5", "-T=5", "-T5s", "--T 5", "-T 9 -T 5"])
def test_ways_to_give_a_value(words):
    assert plan(f"{words} ls").duration_ns == 5 * SECOND_NS


def test_a_value_may_start_with_a_dash_or_hold_an_equals_sign():
    made = plan("-timeprofiler -a -bash -d/tmp/a=b")
    assert (made.target, made.directory) == (Attach("-bash"), Path("/tmp/a=b"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-timeprofile ls", "Did you mean -timeprofiler?"),
        ("--activitymoniter ls", "Did you mean -activitymonitor?"),
        ("-activity ls", "Did you mean -activitymonitor?"),
        ("-Timeprofiler ls", "Did you mean -timeprofiler?"),
        ("-t 5 ls", "Did you mean -T?"),
        ("--sumary=0", "Did you mean --summary?"),
        ("--export", "Did you mean pyprof export?"),
        ("-timeprofiler -allocation", "there is no option -allocation."),
        ("-oname ls", "goes after a space"),
        ("-T", "-T needs a value"),
        ("-a -timeprofiler", "-a needs a value"),
        ("-T abc ls", "bad value for -T: 'abc'"),
        ("-T -5 ls", "with no sign"),
        ("-o out/app ls", "-d out -o app"),
        ("-o '' ls", "empty"),
        ("-timestamp=1 ls", "takes no value"),
        ("--sampler pyspy ls", "Did you mean py-spy?"),
        ("-timeprofiler -a 1 ls", "Give -a or an executable"),
        ("-timeprofiler -a 1 -a 2", "Give it once"),
        ("", "\n  pyprof -activitymonitor"),
        ("-T 3 -o 'my app'", "-timeprofiler -T 3 -o 'my app'"),
        ("-l -L", "exclude each other"),
        ("-l ls", "unexpected argument 'ls'"),
        ("--clean all", "--clean[=all]"),
        ("--clean --summary=0", "--summary does not go with --clean"),
        ("-T 5 --summary=0", "-T does not go with --summary"),
        ("--summary=first", "not a process's ID"),
        ("export --format json", "BUNDLE is missing"),
        ("export a.dtps", "--format is missing"),
        ("export a.dtps --fromat json", "Did you mean --format?"),
        ("completion csh", "'bash', 'zsh', 'fish'"),
        ("'-x\x1b[2J\n'", r"-x\x1b[2J\n"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(UsageError) as raised:
        plan(line)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("words", "number"), [("-T 5m", "5"), ("-T5M", "5"), ("-T 99.9m", "99.9"), ("-window 30m", "30")]
)
def test_what_could_be_minutes_is_refused(words, number):
    with pytest.raises(UsageError, match=f"ambiguous. Write {number}ms .* or {number}min"):
        plan(f"{words} ls")


def test_what_cannot_be_minutes_is_milliseconds():
    made = plan("-T 100m -window 5ms -I 5m ls")
    assert (made.duration_ns, made.window_ns, made.interval_ns) == (10**8, 5 * 10**6, 5 * 10**6)


WORDS = strategies.text() | strategies.sampled_from(
    [flag.name for flag in scan([]).known] + [command.module for command in table.SUBCOMMANDS] + ["--", "5"]
)


@given(strategies.lists(WORDS, max_size=6))
def test_the_targets_arguments_are_never_touched(arguments):
    assert planning.plan_of(parse(scan(["-T1", "app", *arguments]))).target.command == ("app", *arguments)


@given(strategies.lists(WORDS, max_size=6))
def test_any_line_is_understood_or_refused_in_one_line(words):
    try:
        assert len(parse(scan(words)).given) <= len(words)
    except UsageError as error:
        _, *offered = str(error).splitlines()
        assert all(line.startswith("  pyprof ") for line in offered)
