"""Each script in its real shell."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pyprof.cli.completion.advice import advise
from support.running import PYPROF, pyprof

SCRIPTS = Path(__file__).parents[2] / "scripts" / "completion"
FILES = {"bash": "pyprof.bash", "zsh": "_pyprof", "fish": "pyprof.fish"}
BASH_COMPLETION = Path("/usr/share/bash-completion/bash_completion")
SHOW = """show() { printf '<%s>' "${@: -1}"; echo "=$((6 * 7))"; }; PS1='ready> '\n"""


class OnTerminal:
    def __init__(self, terminal, list_keys):
        self._terminal, self._list_keys = terminal, list_keys
        terminal.read_until("ready> ")

    def completed(self, line):
        """The last argument that the shell would pass, after one Tab."""
        self._terminal.type(f"{line}\t\x01show \n")
        screen = self._terminal.read_until("=42.*ready> ")
        return re.findall(r"<([^<]*)>=42", screen)[-1]

    def lists(self, line, pattern):
        self._terminal.type(line + self._list_keys)
        return self._terminal.read_until(pattern)


class Fish:
    def __init__(self, environment):
        self._environment = environment

    def completed(self, line):
        (candidate,) = self._candidates(line).splitlines()
        return os.path.expanduser(candidate.partition("\t")[0])

    def lists(self, line, pattern):
        return re.search(pattern, self._candidates(line), re.DOTALL)

    def _candidates(self, line):
        script = "source $argv[1]; complete -c zebratool -f -a stripes; complete -C $argv[2]"
        command = [
            "fish",
            "--no-config",
            "-c",
            f"set -a fish_function_path $__fish_data_dir/functions; {script}",
        ]
        return subprocess.check_output(
            [*command, SCRIPTS / FILES["fish"], line], text=True, env=self._environment
        )


@pytest.fixture(scope="session")
def zsh_dump(tmp_path_factory):
    return tmp_path_factory.mktemp("zsh") / "dump"


@pytest.fixture(params=FILES)
def shell(request, on_terminal, tmp_path, zsh_dump, monkeypatch):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    Path("bin").mkdir()
    Path("bin/zebratool").touch(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = os.pathsep.join([str(tmp_path / "bin"), os.path.dirname(PYPROF), os.defpath])
    program = shutil.which(request.param)
    environment = {"PATH": f"{path}:{os.path.dirname(program)}", "HOME": str(tmp_path), "TERM": "xterm"}
    environment |= {"LC_ALL": "C.UTF-8", "INPUTRC": os.devnull}
    if request.param == "fish":
        return Fish(environment)
    if request.param == "zsh":
        Path(".zshrc").write_text(
            f"bindkey -e; fpath=('{SCRIPTS}' $fpath); autoload compinit; compinit -u -d '{zsh_dump}'\n"
            f"_zebra() {{ compadd stripes }}; compdef _zebra zebratool; {SHOW}"
        )
        return OnTerminal(on_terminal("zsh", "--no-globalrcs", "-i", env=environment), "\x04")
    if not BASH_COMPLETION.exists():
        pytest.skip("bash-completion is not installed")
    Path(".bashrc").write_text(
        f". {BASH_COMPLETION}; . '{SCRIPTS / FILES['bash']}'; complete -W stripes zebratool; {SHOW}"
    )
    return OnTerminal(on_terminal("bash", "-i", env=environment), "\x1b?")


@pytest.mark.parametrize("name", FILES)
def test_the_shipped_script_is_the_printed_one(name):
    assert (SCRIPTS / FILES[name]).read_text() == pyprof("completion", name).stdout


def test_flags_choices_and_subcommands(shell):
    assert shell.completed("pyprof -timep") == "-timeprofiler"
    assert shell.completed("pyprof -T 5 --activ") == "--activitymonitor"
    assert shell.completed("pyprof --sampler na") == "native"
    assert shell.completed("pyprof --clean=a") == "--clean=all"
    assert shell.completed("pyprof completio") == "completion"
    assert shell.completed("pyprof export x --format fo") == "folded"
    assert shell.lists("pyprof -time", r"-timestamp\s[^\n]*Put the date and time")


def test_paths(shell, make_bundle, tmp_path):
    make_bundle("my run", "results")
    Path("results/my notes").touch()
    Path("resume.txt").touch()
    assert shell.completed("pyprof -d res").rstrip("/") == "results"
    assert shell.completed("pyprof -d=res").rstrip("/") == "-d=results"
    assert shell.completed("pyprof export res").rstrip("/") == "results"
    assert shell.completed("pyprof export results/m") == "results/my run.dtps"
    assert shell.completed("pyprof --summary=0 ~/results/m") == f"{tmp_path}/results/my run.dtps"
    assert shell.completed("pyprof export x -o resum") == "resume.txt"


def test_summary_ids(shell, write_summaries, make_bundle):
    write_summaries({0: 500, 17: 517}, "a b")
    make_bundle(processes=1)
    assert shell.completed("pyprof -d 'a b' --summary=1") == "--summary=17"
    assert shell.completed("pyprof --summary=a") == "--summary=all"
    assert shell.completed("pyprof export run.dtps --process ") == "0"


def test_the_targets_own_command_line(shell):
    Path("quagga app.py").touch()
    assert shell.completed("pyprof -T 5 zebrat") == "zebratool"
    assert shell.completed("pyprof -timeprofiler quagg") == "quagga app.py"
    assert shell.completed("pyprof --sampler=auto -o a:b -- zebratool -T st") == "stripes"


def test_process_names_stay_text(shell, start):
    unique = f"q{os.getpid()}"
    name = f"{unique} $(touch pwned)`touch pwned`;'\"\\*!:é"
    Path(f"{name}\n.py").write_text("print(flush=True); input()")
    process = start(sys.executable, "-X", "utf8", f"{name}\n.py", ready=True)
    for quote in ("", "'", '"'):
        assert shell.completed(f"pyprof -a {quote}{unique}") == name
    assert not Path("pwned").exists()
    assert str(process.pid) in [each.word for each in advise(["-a"], str(process.pid)).candidates]


def test_only_flags_that_fit_are_offered():
    def offered(*words):
        return {candidate.word for candidate in advise(words, "-").candidates}

    assert {"-T", "--summary", "-L"} <= offered()
    assert offered("--summary=0") == {"--summary", "-d", "-h", "--help"}
    assert "--clean" in offered("-d", "out") - offered("-timeprofiler")
