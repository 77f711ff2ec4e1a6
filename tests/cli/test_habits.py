"""What people type before they have read the manual."""

import shlex
from pathlib import Path

import pytest

from pyprof.cli.help import EXAMPLES
from pyprof.cli.parsing import parse
from pyprof.cli.planning import plan_of
from pyprof.cli.scanning import scan
from pyprof.errors import UsageError
from pyprof.recording.plan import Attach, Launch
from support.running import exported, pyprof


def parsed(line):
    return parse(scan(shlex.split(line)))


@pytest.mark.parametrize(
    ("line", "target"),
    [
        ("-a 823", Attach("823")),
        ("-p 823", Attach("823")),
        ("--pid=823", Attach("823")),
        ("-T 5 -m http.server -d /srv", Launch(("python3", "-m", "http.server", "-d", "/srv"))),
        ("ls -m --native", Launch(("ls", "-m", "--native"))),
        ("-- top", Launch(("top",))),
        ("top -b -n 1", Launch(("top", "-b", "-n", "1"))),
        ("./record x", Launch(("./record", "x"))),
    ],
)
def test_what_works(line, target):
    assert plan_of(parsed(line)).target == target


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("record -- python3 app.py -n", ["python3 app.py -n"]),
        (
            "record -o out/app.svg --pid 823 -d 5 -r 100 --native",
            ["-a 823 -T 5 -I 10000us -o app", "export app.dtps --format svg -o out/app.svg"],
        ),
        ("record -f raw -p 823", ["-a 823 -o profile", "export profile.dtps --format folded"]),
        ("record -g --call-graph dwarf -F 99 ./server", ["-I 10101us ./server"]),
        ("stat -e page-faults ./server", ["-counters -pmc page-faults ./server"]),
        ("run -m json.tool", ["-m json.tool"]),
        ("top --pid 823", ["--live -a 823"]),
        ("top", ["--live -a PID"]),
        ("attach 823 --duration 3", ["-a 823 -T 3"]),
        ("823", ["-a 823"]),
        ("--duration 5 --pid 823", ["-T 5 -a 823"]),
        ("--outfile x.html app.py", ["-o x app.py", "report x.dtps -o x.html"]),
        ("-c 'print(1)'", ["python3 -c 'print(1)'"]),
        ("'my app.dtps/'", ["summary 'my app.dtps/'", "report 'my app.dtps/' --open"]),
        ("flamegraph app.dtps", ["report app.dtps --open"]),
        ("dump --pid 823", ["dump 823"]),
        ("export a.dtps --format svg --pid 823", ["export a.dtps --format svg --process 823"]),
    ],
)
def test_what_is_answered_with_commands_that_parse(line, offered):
    with pytest.raises(UsageError) as raised:
        parsed(line)
    assert str(raised.value).splitlines()[1:] == [f"  pyprof {command}" for command in offered]
    for command in offered:
        parsed(command)


def test_a_program_with_a_habits_name_is_launched(monkeypatch):
    Path("record").touch(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    assert parsed("record x").operands == ("record", "x")


def test_a_module_is_run():
    assert pyprof("-o", "out", "-m", "json.tool", input="[]").stdout == "[]\n"
    assert exported("out.dtps")["processes"][0]["command"][-2:] == ["-m", "json.tool"]


def test_the_help_fits_a_screen_and_leads_to_the_full_list():
    lines = pyprof("--help").stdout.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    assert "?" in lines[2] and lines[-1].endswith("pyprof --help=all")
    assert pyprof("help").stdout.splitlines() == lines
    assert pyprof("help", "export").stdout == pyprof("export", "-h").stdout


@pytest.mark.parametrize("command", [command for _, command in EXAMPLES])
def test_the_examples_parse(command):
    scanned = scan(shlex.split(command.partition("pyprof")[2]))
    parse(scanned)
    assert scanned.command.module != "record" or scanned.operands[:1] in [(), ("python3",), ("./solver",)]
