"""pyprof works where users install it: away from the checkout, and without the tools that built it."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parent.parent
CLEAN = {
    name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYPROF_INDEX_CACHE")
}
CLEAN["CFLAGS"] = "-O0"  # It compiles in half the time. Every other test runs the optimised build.

pytestmark = pytest.mark.timeout(600)


def run(*command, env=CLEAN, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """The project's files as they are now, without anything that was built, in a repository of their own."""
    if not shutil.which("git"):
        pytest.skip("this machine has no git")
    copy = tmp_path / "repository"
    shutil.copytree(PROJECT, copy, ignore=shutil.ignore_patterns(".venv", ".git", "build", "*_cache"))
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", "--all", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "copy", cwd=copy)
    run("git", "clean", "-dfxq", cwd=copy)
    return copy


def wheel_from_sdist(repository):
    run(sys.executable, "-m", "build", "--outdir", "dist", repository)
    [wheel] = Path("dist").glob("*.whl")
    return wheel.absolute()


def git_url(repository):
    return f"git+{repository.as_uri()}"


def assert_works_as_a_users_own(wheel):
    """pip install --user, through a link, and with another HOME, as under sudo."""
    base = Path("user base").absolute()
    installing = {**CLEAN, "PYTHONUSERBASE": str(base), "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    pip = [sys.executable, "-m", "pip", "--python", os.path.realpath(sys.executable)]
    run(*pip, "install", "--user", "--ignore-installed", "--no-deps", "--no-compile", wheel, env=installing)
    Path("linked").symlink_to(base / "bin" / "pyprof")
    included = run("./linked", "--include-dir", env={"HOME": "/nowhere", "PYTHONNOUSERSITE": "1"})
    assert Path(included.strip()).resolve().is_relative_to(base.resolve())


def test_a_python_with_musl_refuses_to_build_it_in_one_sentence():
    as_on_alpine = "import sysconfig; sysconfig.get_config_vars()['HOST_GNU_TYPE'] = 'x86_64-pc-linux-musl'"
    build = f"{as_on_alpine}; import runpy; runpy.run_path('setup.py')"
    into = ["--build-lib", Path.cwd(), "--build-temp", Path.cwd()]
    command = [sys.executable, "-W", "ignore", "-c", build, "--quiet", "build_ext", *into]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
    [said] = done.stderr.splitlines()
    assert done.returncode == 1
    assert said.startswith("error: pyprof needs glibc, and this system has musl")


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel_from_sdist, git_url])
def test_an_installed_copy_profiles_the_example(repository, source):
    tools = Path("an environment").absolute() / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", tools.parent)
    pip = [sys.executable, "-m", "pip", "--python", tools / "python"]
    run(*pip, "install", "--no-compile", built := source(repository))
    example = shutil.copy(repository / "examples" / "concordance.py", ".")
    shutil.rmtree(repository)

    assert "distinct words" in run(tools / "pyprof", "-o", "example", sys.executable, example)

    # Under a prefix with a space the console script starts with /bin/sh, which changes both of these.
    def unusual_signals():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    unusual = {"env": {"Z": "", "a.b": "c", "PYTHONHOME": "/nowhere"}, "preexec_fn": unusual_signals}
    for command in (["env"], ["grep", "^Sig[BI]", "/proc/self/status"]):
        recorded = [tools / "pyprof", "-activitymonitor", "-d", "other", *command]
        assert run(*recorded, **unusual) == run(*command, **unusual)
    if source is wheel_from_sdist:
        assert_works_as_a_users_own(built)

    [process] = json.loads(run(tools / "pyprof", "export", "example.dtps", "--format", "json"))["processes"]
    assert process["sampler"] == "native"
    assert "if word not in seen:" in run(tools / "pyprof", "--summary=0")

    [installed] = tools.parent.glob("lib/*/site-packages/pyprof/report/assets")
    assets = Path(__file__).parent.parent / "src" / "pyprof" / "report" / "assets"
    assert {file.relative_to(installed) for file in installed.rglob("*")} == {
        file.relative_to(assets) for file in assets.rglob("*")
    }
    run(tools / "pyprof", "report", "example.dtps")
    for script in assets.parents[1].glob("instruments/*/*.js"):
        assert (installed.parents[1] / script.relative_to(assets.parents[1])).is_file()
    assert (assets.parents[1] / "instruments/spans/view.js").read_text() in Path("example.html").read_text()
    assert "class Flame" in Path("example.html").read_text()

    Path("app.c").write_text("int main(void) { return 0; }\n")
    run("gcc", *shlex.split(run(tools / "pyprof", "--coverage-flags")), "app.c", "-o", "app")
    run(tools / "pyprof", "-coverage", "./app")
    assert "\nDA:1,1\n" in run(tools / "pyprof", "grind", "app.dtps", "--mode=coverage")
