"""Spans in awkward places: the program goes on as it would have, and the spans stay true."""

import os
import socket
import subprocess

import pytest

from support.spans import include_flag, run, script, snapshot_after


@pytest.mark.parametrize("inside", ["pass", "pyprof.disable()"], ids=["too deep", "switched off"])
def test_a_recursive_call_that_is_left_out_does_not_end_its_caller(inside):
    snapshot, _ = snapshot_after(f"""
        @pyprof.scope("descend")
        def descend(depth):
            {inside}
            if depth < 400: descend(depth + 1)
            if not depth: pyprof.enable(); pyprof.instant("last")
        descend(0)
    """)
    outermost, *_, last = snapshot.events
    assert last.name == "last" and last.end_ns <= outermost.end_ns
    assert not any(event.open for event in snapshot.events)


def test_spans_raise_nothing_while_the_interpreter_shuts_down():
    done = run("""
        class Late:
            def steps(self, scope=pyprof.scope):
                with scope("generator"): yield
            def __del__(self, scope=pyprof.scope, write=os.write):
                with scope("closing", args={"rows": 1}): [*self.steps()]
                write(1, b"closed")
        late = Late()
    """)
    assert (done.stdout, done.stderr) == ("closed", "")


def test_arguments_that_cannot_be_read_leave_a_note():
    snapshot, _ = snapshot_after("""
        sys.modules["pyprof.spans.helpers"] = None
        pyprof.instant("made", args={"rows": 1})
    """)
    assert snapshot.events[0].args == (("pyprof", "the arguments could not be read"),)


def test_text_arguments_do_not_swallow_what_a_signal_handler_raises():
    run("""
        import signal
        def on_timer(*_):
            global fired
            fired = True
            raise TimeoutError
        signal.signal(signal.SIGALRM, on_timer)
        args = {str(number): "text" for number in range(20)}
        pyprof.instant("first", args=args)
        for _ in range(200):
            try:
                fired = False
                signal.setitimer(signal.ITIMER_REAL, 0.0003)
                while not fired: pyprof.instant("again", args=args)
                sys.exit("swallowed")
            except TimeoutError: pass
    """)


def test_a_warning_does_not_raise_sigxfsz():
    command = script("""
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        pyprof.instant("made")
    """)
    with open("errors", "wb") as errors:
        assert subprocess.run(command, stderr=errors).returncode == 0


def test_a_warning_to_a_socket_does_not_raise_sigpipe():
    command = script("import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL); pyprof.stop()")
    reading, writing = socket.socketpair()
    with reading, writing:
        assert subprocess.run(command, stderr=writing).returncode == 0
        assert b"stop() without start()" in reading.recv(200)
        reading.shutdown(socket.SHUT_RD)
        assert subprocess.run(command, stderr=writing).returncode == 0


@pytest.mark.skipif(
    tuple(map(int, os.uname().release.split(".")[:2])) < (5, 1), reason="needs F_SEAL_FUTURE_WRITE"
)
def test_the_descriptor_gives_no_way_to_write_the_memory():
    run("""
        import mmap
        os.close(number := os.dup(1))
        pyprof.instant("made")
        assert "pyprof-spans" in os.readlink(f"/proc/self/fd/{number}")
        for write in (lambda: os.write(number, bytes(64)), lambda: mmap.mmap(number, 4096)):
            try: write()
            except PermissionError: continue
            sys.exit("written")
    """)


def test_a_child_never_writes_to_its_parents_spans(build):
    program = build("spans_fork_handler.c", include_flag())
    assert subprocess.check_output([program], text=True) == "before after 0 gaps\n"


def test_a_finalizer_may_set_a_context_variable_just_as_a_span_begins():
    run("""
        import asyncio, contextvars, gc
        mine, *others = (contextvars.ContextVar(str(number)) for number in range(40))
        class Litter:
            def __init__(self): self.cycle = self
            def __del__(self):
                global last
                mine.set(last := object())
        async def main():
            for variable in others: variable.set([])
            Litter(), gc.collect()
            for turn in range(500):
                gc.collect(0), Litter(), gc.set_threshold(turn % 20 + 1)
                with pyprof.scope("span"): pass
                gc.set_threshold(700)
                assert mine.get() is last and gc.isenabled()
        asyncio.run(main())
    """)
