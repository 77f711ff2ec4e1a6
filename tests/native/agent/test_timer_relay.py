"""Under the timer trigger, the signals that Python handles reach its first thread."""

import sys

import pytest

from pyprof.recording import access
from support.running import PROGRAMS, pyprof
from support.waiters import warnings


@pytest.fixture(autouse=True)
def needs_timer():
    if refusal := access.timer():
        pytest.skip(f"this machine has no timer trigger: {refusal.cause}")


def output_of(program, *options):
    return pyprof(
        "-o", "out", "--trigger", "timer", sys.executable, "-S", *options, PROGRAMS / program
    ).stdout


@pytest.mark.parametrize("options", [[], ["-X", "faulthandler"]], ids=["plain", "faulthandler"])
@pytest.mark.parametrize("program", ["interrupted_beside_a_thread.py", "interrupted_beside_work.py"])
def test_ctrl_c_ends_a_wait_though_another_thread_could_take_it(program, options):
    # A signal that is sent on can come in the instant in which the kernel restarts the wait.
    assert int(output_of(program, *options)) <= 1
    assert "no-timer" not in warnings()


def test_a_first_thread_that_loses_its_cpu_with_a_tick_pending_is_not_passed_over():
    assert output_of("signalled_on_a_busy_cpu.py") == "0\n"
    assert "no-timer" not in warnings()


def test_handlers_read_back_as_they_were_installed():
    assert output_of("sees_its_handlers.py") == "unharmed\n"


@pytest.mark.parametrize(
    "custom",
    [
        # A timer's signal is not sent on, so these two need a first thread that keeps its CPU.
        pytest.param("handles_in_its_first_thread", marks=pytest.mark.timed),
        pytest.param("handles_by_the_older_call", marks=pytest.mark.timed),
        "aims_a_timer_at_a_thread",
        "kills_one_thread",
        "reads_its_handlers_back",
    ],
)
def test_native_handlers_in_a_python_process_keep_their_thread_and_the_timer(build, custom):
    library = build("signal_customs.c", "-shared", "-fPIC")
    call = f"import ctypes as c; c.CDLL('{library}').main(2, (c.c_char_p * 2)(b'', b'{custom}'))"
    assert pyprof("-o", "out", "--trigger", "timer", sys.executable, "-S", "-c", call).stdout == "unharmed\n"
    assert "no-timer" not in warnings()


def test_a_signal_that_is_sent_on_does_not_outlast_its_handler():
    assert output_of("resets_its_handler.py") == "unharmed\n"
    assert "no-timer" not in warnings()


def test_no_alarm_comes_after_it_was_cancelled():
    if access.setting("kernel.perf_event_paranoid") > 2:
        pytest.skip("kernel.perf_event_paranoid is above 2, which denies perf events")
    assert output_of("cancels_its_alarm.py") == "0\n"


def test_alarms_are_not_left_to_ptrace(nobody):
    program = nobody.home / "programs" / "cancels_its_alarm.py"
    nobody.pyprof("-o", "out", nobody.python, "-S", program, deny="perf_event_open")
    assert "no-timer" not in warnings()
