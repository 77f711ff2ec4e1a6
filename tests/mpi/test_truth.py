"""Counts, bytes, peers and call sites, against what the programs do by construction."""

from collections import Counter, defaultdict
from pathlib import Path

import pytest

from support.mpi import MPICH_5, OPEN_MPI_5, STANDARD, each_mpi, python, recorded

COLUMN = 16 * 8


def by_call(bundle, rank):
    """Calls, bytes sent and bytes received."""
    found = defaultdict(lambda: (0, 0, 0))
    for row in bundle.mpi.totals[rank]:
        calls, sent, received = found[row.call]
        found[row.call] = calls + row.calls, sent + row.sent_bytes, received + row.received_bytes
    return dict(found)


def sites_of(bundle, rank, call):
    """Each as its file's name and the text of its line."""
    stacks = bundle.stacks
    rows = [row for row in bundle.mpi.totals[rank] if row.call == call]
    frames = [stacks.locations[stacks.nodes[row.stack][1]][-1] for row in rows]
    return {
        (Path(frame.function.file).name, bundle.sources[frame.function.file, frame.line]) for frame in frames
    }


def check_patterns(bundle, source):
    for rank in range(3):
        beside = [peer for peer in (rank - 1, rank + 1) if 0 <= peer < 3]
        halo = 10 * COLUMN * len(beside)
        calls = by_call(bundle, rank)
        if source.endswith(".py"):
            calls["MPI_Init"] = calls.pop("MPI_Init_thread")
        assert calls == {
            "MPI_Init": (1, 0, 0),
            "MPI_Send": (20, 2000, 0),
            "MPI_Recv": (20, 0, 2000),
            "MPI_Comm_split": (1, 0, 0),
            "MPI_Irecv": (20, 0, halo),
            "MPI_Isend": (20, halo, 0),
            "MPI_Waitall": (10, 0, 0),
            "MPI_Allreduce": (30, 720, 720),
            "MPI_Barrier": (1, 0, 0),
            "MPI_Finalize": (1, 0, 0),
        }
        peers = {row.peer: row[2:6] for row in bundle.mpi.peers[rank]}
        for peer in {0, 1, 2} - {rank}:
            edge, sends, receives = peer in beside, peer == (rank + 1) % 3, peer == (rank - 1) % 3
            sent = 20 * sends + 10 * edge, 2000 * sends + 10 * COLUMN * edge
            assert peers.pop(peer) == (*sent, 20 * receives + 10 * edge, 2000 * receives + 10 * COLUMN * edge)
        assert not peers
        assert {row[1:] for row in bundle.mpi.sizes[rank]} == {(64, 20, 2000), (128, 10 * len(beside), halo)}
        for call, mark in ("MPI_Send", "ring"), ("MPI_Isend", "halo"), ("MPI_Allreduce", "sum"):
            [(file, text)] = sites_of(bundle, rank, call)
            assert (file, text.strip(" */").split()[-1]) == (source, mark)
        assert bundle.mpi.processes[rank][7:] == (0, 0, 0, 0)
    # World's 32 collectives, and one communicator whose key all three agree on.
    assert len({frozenset(row[1:] for row in bundle.mpi.communicators[rank]) for rank in range(3)}) == 1
    assert [row[2:] for row in sorted(bundle.mpi.communicators[0])] == [(3, "0-2", 32), (3, "0-2", 0)]
    assert not bundle.mpi.current


@each_mpi
@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("mpi_patterns.c", ()),
        ("mpi_patterns.f90", ("-cpp",)),
        ("mpi_patterns.f90", ("-cpp", "-DF08")),
        ("mpi_patterns.py", ()),
    ],
    ids=["c", "fortran", "mpi_f08", "mpi4py"],
)
def test_ring_halo_and_all_reduce_are_exact(mpi, source, flags):
    command = python(source) if source.endswith(".py") else [mpi.build(source, *flags)]
    with recorded(mpi, 3, *command) as (bundle, done):
        assert done.stdout == "9\n"
        check_patterns(bundle, source)
        assert bundle.mpi.processes[0].abi == mpi.name


def check_every_call(mpi, *options):
    with recorded(mpi, 3, mpi.build("mpi_every_call.c"), options=options) as (bundle, _):
        for rank in range(3):
            calls, sent, received = Counter(), Counter(), Counter()
            for name, *amounts in map(str.split, Path(f"expected.{rank}").read_text().splitlines()):
                calls[name] += 1
                sent[name] += int(amounts[0])
                received[name] += int(amounts[1])
            assert by_call(bundle, rank) == {
                name: (calls[name], sent[name], received[name]) for name in calls
            }
        peers = {(rank, row.peer): row for rank in range(3) for row in bundle.mpi.peers[rank]}
        for rank in range(3):
            there, back = peers[rank, (rank + 1) % 3], peers[(rank + 1) % 3, rank]
            assert (there.sent_messages, there.sent_bytes) == (back.received_messages, back.received_bytes)
            assert (there.put_bytes, there.got_bytes, back.sent_messages) == (52, 44, 0)
        # The message between the two groups.
        assert peers[1, 2].sent_bytes - peers[0, 1].sent_bytes == 4000
        holders = defaultdict(set)
        for rank in range(3):
            for row in bundle.mpi.communicators[rank]:
                holders[row[1:]].add(rank)
        assert {(row[2], *sorted(ranks)) for row, ranks in holders.items()} == {
            ("0-2", 0, 1, 2),
            ("0,2", 0, 2),
            ("1", 1),
        }
        return bundle.mpi.processes[0]


@each_mpi
def test_each_kind_of_call_moves_what_its_arguments_say(mpi):
    check_every_call(mpi, "--options=verbose")
    called = Counter(line.split()[0] for line in Path("expected.1").read_text().splitlines())
    lines = [line.split() for line in Path("pyprof_1.out").read_text().splitlines()]
    if not any("missing:" in line for line in lines):  # A rank may poll a million times on a busy machine.
        assert Counter(words[1] for words in lines if words[0] != "site") == called


@pytest.mark.parametrize(
    ("mpi", "abi"), [(OPEN_MPI_5, "openmpi"), (MPICH_5, "mpich"), (STANDARD, "standard")]
)
def test_newer_libraries_and_the_standard_abi(mpi, abi):
    assert check_every_call(mpi).abi == abi
