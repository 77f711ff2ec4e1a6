"""The graph's search, against the definition worked out the slow way."""

from hypothesis import given, settings
from hypothesis import strategies as st

from pyprof.wait_graph.graph import Owner, Wait, WaitKind, hangs

THREADS = st.integers(0, 8)
MEMBERS = {process: range(3 * process, 3 * process + 3) for process in range(3)}
WAITS = st.builds(
    Wait,
    st.just(WaitKind.LOCK),
    st.just(""),
    st.just(Owner.RECORDED),
    st.lists(THREADS, max_size=2).map(tuple),
    st.lists(st.integers(0, 2), max_size=1).map(tuple),
    st.sampled_from([False] * 9 + [True]),
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.dictionaries(THREADS, WAITS, min_size=6))
def test_every_stuck_thread_is_told_once_and_every_cycle_is_one(waits):
    enders = {
        thread: {*wait.threads, *(each for process in wait.processes for each in MEMBERS[process])}
        for thread, wait in waits.items()
    }
    stuck = {thread for thread, wait in waits.items() if enders[thread] and not wait.has_timeout}
    for _ in waits:
        stuck = {thread for thread in stuck if enders[thread] <= stuck}
    found = hangs(waits, MEMBERS)
    assert sorted(thread for hang in found for thread in (*hang.cycle, *hang.behind)) == sorted(stuck)
    for cycle, _ in found:
        assert all(cycle[(place + 1) % len(cycle)] in enders[thread] for place, thread in enumerate(cycle))


def test_a_long_chain_needs_no_recursion():
    count = 20_000
    waits = {each: Wait(WaitKind.JOIN, "", Owner.RECORDED, ((each + 1) % count,)) for each in range(count)}
    assert [hang.cycle for hang in hangs(waits, {})] == [list(range(count))]


def test_a_full_pipe_leads_to_the_process_that_was_meant_to_read_it():
    """A parent joins a child, which joins the thread that writes to their queue."""
    parent, child, feeder = 0, 3, 4
    waits = {
        parent: Wait(WaitKind.JOIN, "", Owner.RECORDED, processes=(1,)),
        child: Wait(WaitKind.JOIN, "", Owner.RECORDED, (feeder,)),
        feeder: Wait(WaitKind.PIPE_WRITE, "", Owner.INFERRED, processes=(0, 1)),
    }
    [hang] = hangs(waits, {0: [parent], 1: [child, feeder]})
    assert hang.cycle[:2] == [feeder, parent]
