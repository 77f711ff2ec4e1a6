-- One recorder's file. docs/internals/bundle.md describes every column.
-- Every time is in nanoseconds since recording.origin_ns.
--
-- A column that is named after a table with an id (process, thread, holder_stack) holds its ids.
-- -window keeps what those refer to, and cuts every table that has times, to :start and :end:
--   with start_ns and end_ns, rows outside are deleted, and the others are trimmed;
--   with time_ns or start_ns, rows outside are deleted. A process's may be one :poll late.
-- Lines that begin with "window:", just above a table, replace that. Those that end in ";" are run.
-- When a window is finished, the "window counters:" of a process that began before it are made to count from
-- their first reading, and then each "window end:" is run.

-- window: UPDATE recording SET start_ns = max(start_ns, :start);
CREATE TABLE recording (
    host            TEXT    NOT NULL,
    machine         TEXT    NOT NULL,
    origin_ns       INTEGER NOT NULL,  -- CLOCK_MONOTONIC at time 0
    wall_origin_ns  INTEGER NOT NULL,  -- CLOCK_REALTIME at time 0
    start_ns        INTEGER NOT NULL,  -- nothing earlier is kept
    end_ns          INTEGER NOT NULL,  -- moves on with every commit
    interval_ns     INTEGER NOT NULL,  -- the time that one sample stands for
    complete        INTEGER NOT NULL
);

-- One row. The ranks of a job each have a file, and a command line of their own.
CREATE TABLE setups (
    clock        TEXT NOT NULL,        -- equal in the files whose origin_ns is on one clock
    instruments  TEXT NOT NULL,        -- these two as in the manifest, with spaces between the names
    options      TEXT NOT NULL
);

-- At most one row: how fast the program's CPUs were while it ran.
CREATE TABLE speeds (
    probe     TEXT    NOT NULL,        -- names a fixed piece of work
    probe_ns  INTEGER NOT NULL         -- how long that took on them
);

-- The processes that are ranks of an MPI job. A reader gives them their rank as their id.
CREATE TABLE ranks (
    process    INTEGER NOT NULL UNIQUE,
    job        TEXT    NOT NULL,       -- equal for the ranks of one job
    rank       INTEGER NOT NULL,
    size       INTEGER,
    confirmed  INTEGER NOT NULL        -- 1: MPI said so; 0: only the launcher did
);

CREATE TABLE warnings (
    code     TEXT NOT NULL,            -- stable; docs/troubleshooting.md has an entry for each
    process  INTEGER,                  -- NULL: about the whole recording
    message  TEXT NOT NULL
);

-- window: a process stays for as long as a row refers to it.
CREATE TABLE processes (
    id              INTEGER PRIMARY KEY,  -- the summary's ID
    pid             INTEGER NOT NULL,
    parent          INTEGER,
    name            TEXT    NOT NULL,
    command         TEXT    NOT NULL,     -- a JSON array
    start_ns        INTEGER NOT NULL,
    end_ns          INTEGER,              -- NULL: it outlived the recording
    exit_status     INTEGER,              -- as a shell reports it; NULL: not known
    sampler         TEXT,                 -- native, py-spy, or NULL
    python_version  TEXT,
    cpu_ns          INTEGER,              -- its own, during the recording
    peak_rss_bytes  INTEGER
);

-- Only for a process that has one of these.
-- window: DELETE FROM process_details WHERE process IN (SELECT id FROM processes WHERE end_ns < :start);
CREATE TABLE process_details (
    process      INTEGER PRIMARY KEY,
    title        TEXT,                 -- what it wrote over its command line
    exit_signal  INTEGER,              -- the signal that killed it
    bpf_samples  INTEGER NOT NULL      -- those that the BPF program took
);

CREATE TABLE threads (
    id       INTEGER PRIMARY KEY,
    process  INTEGER NOT NULL,
    tid      INTEGER NOT NULL,
    name     TEXT    NOT NULL
);

CREATE TABLE images (
    id        INTEGER PRIMARY KEY,
    path      TEXT NOT NULL,
    build_id  TEXT,
    role      TEXT NOT NULL            -- plain, interpreter, or embedder
);

CREATE TABLE files (
    id    INTEGER PRIMARY KEY,
    path  TEXT NOT NULL UNIQUE
);

CREATE TABLE functions (
    id          INTEGER PRIMARY KEY,
    kind        TEXT NOT NULL,         -- python, native, kernel or marker
    name        TEXT NOT NULL,
    file        INTEGER,
    first_line  INTEGER,
    image       INTEGER
);

-- A place in the code has one row per frame that it stands for: several where calls were inlined.
CREATE TABLE locations (
    id        INTEGER NOT NULL,
    depth     INTEGER NOT NULL,        -- 0 is the outermost
    function  INTEGER NOT NULL,
    line      INTEGER,
    address   INTEGER,                 -- in the ELF file, or a bytecode offset
    PRIMARY KEY (id, depth)
) WITHOUT ROWID;

-- A prefix tree. A parent's id is lower than its child's. Equal stacks may have different ids.
CREATE TABLE stacks (
    id        INTEGER PRIMARY KEY,
    parent    INTEGER NOT NULL,        -- 0 at the outermost frame
    location  INTEGER NOT NULL
);

-- One row for each interval_ns of CPU time that a thread used.
CREATE TABLE samples (
    time_ns  INTEGER NOT NULL,
    thread   INTEGER NOT NULL,
    stack    INTEGER NOT NULL
);

-- The totals of the samples up to a rowid, kept in long recordings so that a reader need not count them.
CREATE TABLE sample_counts (
    thread      INTEGER NOT NULL,
    stack       INTEGER NOT NULL,
    samples     INTEGER NOT NULL,
    last_rowid  INTEGER NOT NULL,      -- the highest in this table is how far the totals reach
    PRIMARY KEY (thread, stack)
) WITHOUT ROWID;

-- With -allthreadstates: the time in which a thread did not run.
CREATE TABLE waits (
    id             INTEGER PRIMARY KEY,
    start_ns       INTEGER NOT NULL,
    end_ns         INTEGER NOT NULL,
    thread         INTEGER NOT NULL,
    stack          INTEGER NOT NULL,
    reason         TEXT    NOT NULL,
    holder_thread  INTEGER,            -- for the reason gil: who had it, and where that thread was
    holder_stack   INTEGER
);

-- With -allthreadstates: the time in which an asyncio task was suspended. It is no part of any thread's.
CREATE TABLE task_waits (
    id        INTEGER PRIMARY KEY,
    start_ns  INTEGER NOT NULL,
    end_ns    INTEGER,                 -- NULL: it lasts to recording.end_ns
    process   INTEGER NOT NULL,
    stack     INTEGER NOT NULL         -- the task's name, then its await chain
);

-- With -allthreadstates: a long stretch in which a thread stayed in one callback or greenlet, or between two.
CREATE TABLE turns (
    start_ns       INTEGER NOT NULL,
    end_ns         INTEGER NOT NULL,
    thread         INTEGER NOT NULL,
    seen_start_ns  INTEGER NOT NULL,   -- the first look that found it; end_ns if the stretch was not watched closely
    runnable_ns    INTEGER NOT NULL    -- the part in which the thread waited for a CPU
);

-- Sightings of an asyncio task that had been running for some milliseconds.
CREATE TABLE running_tasks (
    time_ns  INTEGER NOT NULL,
    process  INTEGER NOT NULL,
    stack    INTEGER NOT NULL          -- its outermost frame is the task's name
);

-- The threads that were stuck when the recorder last looked: a row for each who could have ended the wait.
CREATE TABLE blocked_threads (
    thread          INTEGER NOT NULL,
    seen_at_ns      INTEGER NOT NULL,
    stack           INTEGER NOT NULL,
    kind            TEXT    NOT NULL,  -- lock, join, pipe-read, pipe-write, result or idle
    what            TEXT    NOT NULL,
    owner           TEXT    NOT NULL,  -- recorded, inferred, unknown or ended
    holder_thread   INTEGER,
    holder_process  INTEGER            -- any thread of it
);

-- How often a process's tasks were read, since its last row.
-- window: DELETE FROM task_passes WHERE time_ns < :start;
CREATE TABLE task_passes (
    time_ns         INTEGER NOT NULL,
    process         INTEGER NOT NULL,
    passes          INTEGER NOT NULL,
    span_ns         INTEGER NOT NULL,  -- the sum of the gaps before them
    longest_gap_ns  INTEGER NOT NULL,
    failures        INTEGER NOT NULL   -- passes that may have missed tasks
);

-- window: DELETE FROM dropped WHERE time_ns < :start;
CREATE TABLE dropped (
    time_ns  INTEGER NOT NULL,
    process  INTEGER,                  -- NULL: whose they were is not known
    reason   TEXT    NOT NULL,
    samples  INTEGER NOT NULL
);

CREATE TABLE sources (
    file  INTEGER NOT NULL,
    line  INTEGER NOT NULL,
    text  TEXT    NOT NULL,
    PRIMARY KEY (file, line)
) WITHOUT ROWID;

-- The native functions that samples landed in.
CREATE TABLE machine_code (
    image      INTEGER NOT NULL,
    address    INTEGER NOT NULL,       -- of the function's start, in the ELF file
    code       BLOB    NOT NULL,
    compiland  TEXT,                   -- its compilation unit; NULL: not known
    PRIMARY KEY (image, address)
);

-- The Python code objects that were the innermost of a stack.
CREATE TABLE bytecodes (
    id               INTEGER PRIMARY KEY,
    minor_version    INTEGER NOT NULL,  -- 12 for Python 3.12
    code             BLOB    NOT NULL,  -- co_code
    exception_table  BLOB    NOT NULL   -- co_exceptiontable
);

CREATE TABLE bytecode_locations (
    location  INTEGER PRIMARY KEY,
    bytecode  INTEGER NOT NULL          -- without a row there if it was not kept
);

-- What a program marked with pyprof's span API.
-- window: DELETE FROM spans WHERE end_ns < :start OR start_ns > :end;
-- window: UPDATE spans SET start_ns = :start, cut = 1, own_ns = NULL WHERE start_ns < :start;
-- window: UPDATE spans SET end_ns = :end, open = 1, own_ns = NULL WHERE end_ns > :end;
CREATE TABLE spans (
    process   INTEGER NOT NULL,
    tid       INTEGER NOT NULL,        -- of the thread on which it began
    kind      TEXT    NOT NULL,        -- span, async, instant or counter
    name      TEXT    NOT NULL,
    category  TEXT,                    -- NULL: default
    start_ns  INTEGER NOT NULL,
    end_ns    INTEGER NOT NULL,
    own_ns    INTEGER,                 -- for the kind span: without the spans inside it; NULL: not known
    open      INTEGER NOT NULL,        -- it had not ended by end_ns
    cut       INTEGER NOT NULL,        -- it began before start_ns, which is the start of the recording
    value     REAL,                    -- of a counter; NULL: not a finite number
    args      TEXT                     -- a JSON object
);

-- Again, each span of Python's that may share its thread with others, with the number by which its work names it.
-- window: DELETE FROM span_owners WHERE end_ns < :start OR start_ns > :end;
-- window: UPDATE span_owners SET start_ns = max(start_ns, :start), end_ns = min(end_ns, :end), whole = 0 WHERE start_ns < :start OR end_ns > :end;
CREATE TABLE span_owners (
    process        INTEGER NOT NULL,
    serial         INTEGER NOT NULL,
    parent_serial  INTEGER,            -- of the span that it began inside
    tid            INTEGER NOT NULL,
    name           TEXT    NOT NULL,
    category       TEXT,
    start_ns       INTEGER NOT NULL,
    end_ns         INTEGER NOT NULL,
    whole          INTEGER NOT NULL,   -- both its ends are in the recording
    has_thread     INTEGER NOT NULL    -- its thread did nothing else meanwhile
);

-- From this time to its next row, a thread's samples and waits belong to this span.
-- window: DELETE FROM span_sightings WHERE time_ns > :end OR (time_ns < :start AND (serial NOT IN (SELECT serial FROM span_owners WHERE start_ns <= :start) OR (thread, time_ns) NOT IN (SELECT thread, max(time_ns) FROM span_sightings WHERE time_ns <= :start GROUP BY thread)));
-- window: UPDATE span_sightings SET time_ns = :start WHERE time_ns < :start;
CREATE TABLE span_sightings (
    time_ns  INTEGER NOT NULL,
    thread   INTEGER NOT NULL,
    serial   INTEGER NOT NULL          -- 0: to none
);

-- Each sampled allocation of a process that makes spans, from its first span on.
CREATE TABLE span_allocations (
    time_ns     INTEGER NOT NULL,
    thread      INTEGER NOT NULL,
    stack       INTEGER NOT NULL,
    serial      INTEGER NOT NULL,      -- of the asynchronous span that owned the thread's work; 0: none
    step_bytes  INTEGER NOT NULL,      -- 0: the bytes are exact
    bytes       INTEGER NOT NULL
);

-- The span that a suspended task belongs to.
-- window: DELETE FROM task_owners WHERE wait NOT IN (SELECT id FROM task_waits);
CREATE TABLE task_owners (
    wait    INTEGER NOT NULL,
    serial  INTEGER NOT NULL
);

-- window: DELETE FROM span_gaps WHERE end_ns < :start OR start_ns > :end;
-- window: UPDATE span_gaps SET start_ns = max(start_ns, :start), end_ns = min(end_ns, :end);
CREATE TABLE span_gaps (
    process   INTEGER NOT NULL,
    start_ns  INTEGER NOT NULL,
    end_ns    INTEGER NOT NULL,
    events    INTEGER NOT NULL         -- how many rows of spans are missing from that time
);

-- Counters count from the start of the recording. NULL: not readable, or not read at this poll.
-- window counters: user_ns, system_ns, read_bytes, written_bytes, disk_read_bytes, disk_written_bytes,
--     voluntary_switches, involuntary_switches;
-- window end: UPDATE processes SET (cpu_ns, peak_rss_bytes) =
--     (SELECT max(user_ns + system_ns), max(rss_bytes) FROM activity WHERE process = processes.id)
--     WHERE start_ns < (SELECT start_ns FROM recording);
CREATE TABLE activity (
    time_ns               INTEGER NOT NULL,  -- the same for all processes of one poll
    process               INTEGER NOT NULL,
    user_ns               INTEGER,
    system_ns             INTEGER,
    rss_bytes             INTEGER,
    pss_bytes             INTEGER,
    private_bytes         INTEGER,
    threads               INTEGER,
    descriptors           INTEGER,
    read_bytes            INTEGER,           -- through read calls, from any kind of file
    written_bytes         INTEGER,
    disk_read_bytes       INTEGER,
    disk_written_bytes    INTEGER,
    voluntary_switches    INTEGER,
    involuntary_switches  INTEGER
);

-- With -systemtrace. Calls, scheduling and faults have a row each, unless they came too fast to be stored.
-- window: DELETE FROM syscalls WHERE start_ns + coalesce(duration_ns, 0) < :start OR start_ns > :end;
CREATE TABLE syscalls (
    start_ns     INTEGER NOT NULL,
    duration_ns  INTEGER,              -- NULL: it began before the recording
    thread       INTEGER NOT NULL,
    name         TEXT    NOT NULL,
    result       INTEGER,              -- NULL: it was not seen to return
    error        TEXT,
    stack        INTEGER,              -- these two only for a slow call
    file         TEXT
);

CREATE TABLE scheduling (
    start_ns  INTEGER NOT NULL,
    end_ns    INTEGER NOT NULL,
    thread    INTEGER NOT NULL,
    state     TEXT    NOT NULL,        -- running, runnable, blocked or preempted
    cpu       INTEGER
);

CREATE TABLE faults (
    time_ns  INTEGER NOT NULL,
    thread   INTEGER NOT NULL,
    major    INTEGER NOT NULL
);

-- The totals of those three, with or without a row, about ten times a second.
CREATE TABLE trace_totals (
    time_ns     INTEGER NOT NULL,
    process     INTEGER,               -- NULL: whose they were is not known
    thread      INTEGER,
    kind        TEXT    NOT NULL,
    call        TEXT,                  -- these two only for the kind call
    stack       INTEGER,
    count       INTEGER NOT NULL,
    errors      INTEGER NOT NULL,
    total_ns    INTEGER NOT NULL,
    longest_ns  INTEGER NOT NULL
);

-- What -counters and -eventprofiler were given.
CREATE TABLE events (
    instrument  TEXT NOT NULL,
    name        TEXT NOT NULL
);

-- What was counted since the process's last row for the event.
CREATE TABLE counters (
    time_ns     INTEGER NOT NULL,
    process     INTEGER NOT NULL,
    event       TEXT    NOT NULL,
    count       INTEGER NOT NULL,      -- not scaled
    enabled_ns  INTEGER NOT NULL,
    running_ns  INTEGER NOT NULL       -- less than enabled_ns when it shared a hardware counter
);

CREATE TABLE event_samples (
    time_ns  INTEGER NOT NULL,
    thread   INTEGER NOT NULL,
    stack    INTEGER NOT NULL,
    event    TEXT    NOT NULL,
    count    INTEGER NOT NULL          -- the events that it stands for
);

-- With -mpi. Only mpi_calls grows with time: the rows of the others are rewritten in place.
CREATE TABLE mpi_processes (
    process            INTEGER NOT NULL,
    library            TEXT    NOT NULL,  -- its name and version, as it gives them
    abi                TEXT    NOT NULL,  -- openmpi, mpich or standard
    init_start_ns      INTEGER,           -- these four are NULL for what was not seen to happen
    init_end_ns        INTEGER,
    finalize_start_ns  INTEGER,
    finalize_end_ns    INTEGER,
    self_sends         INTEGER NOT NULL,  -- the three warnings
    self_receives      INTEGER NOT NULL,
    contiguous_sends   INTEGER NOT NULL,
    dropped_calls      INTEGER NOT NULL   -- meant for mpi_calls, and lost to a full ring
);

-- Every call that returned, by name and call site.
CREATE TABLE mpi_totals (
    process              INTEGER NOT NULL,
    call                 TEXT    NOT NULL,
    kind                 TEXT    NOT NULL,
    stack                INTEGER NOT NULL,  -- one location: the call site
    calls                INTEGER NOT NULL,
    total_ns             INTEGER NOT NULL,
    longest_ns           INTEGER NOT NULL,
    bytes                INTEGER NOT NULL,  -- sent and received; of each collective, the larger
    sent_bytes           INTEGER NOT NULL,
    received_bytes       INTEGER NOT NULL,
    unlisted_calls       INTEGER NOT NULL,  -- those that were left out of mpi_calls
    unlisted_ns          INTEGER NOT NULL
);

-- Point-to-point messages, and one-sided transfers at their origin.
CREATE TABLE mpi_peers (
    process            INTEGER NOT NULL,
    peer               INTEGER,           -- a world rank; NULL: outside MPI_COMM_WORLD
    sent_messages      INTEGER NOT NULL,
    sent_bytes         INTEGER NOT NULL,
    received_messages  INTEGER NOT NULL,
    received_bytes     INTEGER NOT NULL,
    put_bytes          INTEGER NOT NULL,
    got_bytes          INTEGER NOT NULL,
    waited_ns          INTEGER NOT NULL   -- in point-to-point calls, waits and probes that it ended
);

-- The point-to-point messages that were sent, by size.
CREATE TABLE mpi_sizes (
    process      INTEGER NOT NULL,
    least_bytes  INTEGER NOT NULL,        -- 0, or a power of two: from this to under twice this
    messages     INTEGER NOT NULL,
    bytes        INTEGER NOT NULL
);

CREATE TABLE mpi_communicators (
    process       INTEGER NOT NULL,
    communicator  INTEGER NOT NULL,       -- a key that is equal in all its members; 0 is MPI_COMM_WORLD
    size          INTEGER NOT NULL,
    members       TEXT    NOT NULL,       -- world ranks, such as 0-3,8-14:2
    entered       INTEGER                 -- collectives that this process has entered; NULL: not known
);

-- Single calls that returned: all while they are few, then the long ones and those after a long gap.
CREATE TABLE mpi_calls (
    process       INTEGER NOT NULL,
    thread        INTEGER NOT NULL,
    call          TEXT    NOT NULL,
    stack         INTEGER NOT NULL,
    start_ns      INTEGER NOT NULL,
    end_ns        INTEGER NOT NULL,
    peer          INTEGER,                -- a world rank; the root of a collective
    bytes         INTEGER NOT NULL,
    communicator  INTEGER,                -- these two for a collective, or a wait that completed one
    sequence      INTEGER,                -- 1 for the communicator's first collective
    gap_ns        INTEGER NOT NULL        -- since the thread's last call, listed or not; 0: not known
);

-- The call that each thread was in when the recorder last looked.
-- window: a call that has not returned stays, however long ago it began.
CREATE TABLE mpi_current (
    process       INTEGER NOT NULL,
    thread        INTEGER NOT NULL,
    call          TEXT    NOT NULL,
    kind          TEXT    NOT NULL,
    stack         INTEGER NOT NULL,
    start_ns      INTEGER NOT NULL,
    peer          INTEGER,                -- for a wait: of its first request that has one
    tag           INTEGER,                -- for MPI_Abort: its error code
    communicator  INTEGER,
    sequence      INTEGER
);

-- With -calls: the totals of one thread's calls from one place to one function. Each stack has one location.
CREATE TABLE call_sites (
    id               INTEGER PRIMARY KEY,
    thread           INTEGER NOT NULL,
    caller_stack     INTEGER,              -- the start of the calling function; NULL: none was counted
    site_stack       INTEGER,              -- the call itself; NULL: not known
    callee_stack     INTEGER NOT NULL,     -- the start of the called function
    calls            INTEGER NOT NULL,
    recursive_calls  INTEGER NOT NULL,     -- of those: the function was on the stack already
    resumptions      INTEGER NOT NULL,     -- of those: a generator or coroutine went on
    open_calls       INTEGER NOT NULL,     -- they had not returned when the process or the recording ended
    own_ns           INTEGER NOT NULL,
    total_ns         INTEGER NOT NULL,     -- with callees, and without recursive calls
    shortest_ns      INTEGER,              -- NULL: none returned
    longest_ns       INTEGER NOT NULL
);

-- What counting cost a process. Rows add up.
CREATE TABLE call_costs (
    id            INTEGER PRIMARY KEY,
    process       INTEGER NOT NULL,
    removed_ns    INTEGER NOT NULL,        -- the hook's own time, which call_sites leaves out
    missed_calls  INTEGER NOT NULL         -- they are in no row
);

-- With -allocations or -leaks: each process whose allocations were watched.
-- window: DELETE FROM heaps WHERE process IN (SELECT id FROM processes WHERE end_ns < :start);
CREATE TABLE heaps (
    process        INTEGER PRIMARY KEY,
    start_ns       INTEGER NOT NULL,   -- nothing allocated earlier is counted
    end_ns         INTEGER NOT NULL,   -- when held_bytes was held
    beginning      TEXT    NOT NULL,   -- launch, attach or fork
    step_bytes     INTEGER NOT NULL,   -- one sample in so many bytes; 0: every allocation
    peak_at_ns     INTEGER,
    scan           TEXT,               -- exit or running; NULL: there was no scan for lost blocks
    scan_pause_ns  INTEGER
);

-- What one stack allocated. Where step_bytes is not 0, every figure is an estimate.
-- window: DELETE FROM heap_sites WHERE process NOT IN (SELECT process FROM heaps);
CREATE TABLE heap_sites (
    id                  INTEGER PRIMARY KEY,
    process             INTEGER NOT NULL,
    stack               INTEGER NOT NULL,
    allocator           TEXT    NOT NULL,  -- malloc, python or mmap
    step_bytes          INTEGER NOT NULL,
    allocated_bytes     INTEGER NOT NULL,
    allocated_blocks    INTEGER NOT NULL,
    short_lived_bytes   INTEGER NOT NULL,
    short_lived_blocks  INTEGER NOT NULL,
    peak_bytes          INTEGER NOT NULL,  -- held at the process's peak
    peak_blocks         INTEGER NOT NULL,
    held_bytes          INTEGER NOT NULL,  -- not freed by the end, whether lost or not
    held_blocks         INTEGER NOT NULL,
    lost_bytes          INTEGER NOT NULL,
    lost_blocks         INTEGER NOT NULL,
    indirect_bytes      INTEGER NOT NULL,  -- the part of lost that other lost blocks point to
    indirect_blocks     INTEGER NOT NULL
);

-- With -leaks: what kept the objects of a stack that was growing.
-- window: DELETE FROM heap_holders WHERE process NOT IN (SELECT process FROM heaps);
CREATE TABLE heap_holders (
    process     INTEGER NOT NULL,
    stack       INTEGER NOT NULL,
    path        TEXT    NOT NULL,
    type        TEXT,                      -- NULL: no variable leads to them
    kept_bytes  INTEGER NOT NULL           -- an estimate, as of the last search
);

CREATE TABLE heap_levels (
    time_ns          INTEGER NOT NULL,
    process          INTEGER NOT NULL,
    held_bytes       INTEGER NOT NULL,
    highest_bytes    INTEGER NOT NULL,     -- since the process's last row
    allocated_bytes  INTEGER NOT NULL      -- so far
);

-- How a stack's figures have changed since the process's last rows.
CREATE TABLE heap_changes (
    time_ns          INTEGER NOT NULL,
    process          INTEGER NOT NULL,
    stack            INTEGER NOT NULL,
    step_bytes       INTEGER NOT NULL,
    allocated_bytes  INTEGER NOT NULL,
    held_bytes       INTEGER NOT NULL      -- negative if it fell
);

-- A look at what a process's RSS consists of.
-- window: DELETE FROM rss_surveys WHERE process NOT IN (SELECT process FROM heaps);
CREATE TABLE rss_surveys (
    id             INTEGER PRIMARY KEY,
    process        INTEGER NOT NULL,
    moment         TEXT    NOT NULL,       -- end, or highest
    at_ns          INTEGER NOT NULL,
    rss_bytes      INTEGER NOT NULL,
    swapped_bytes  INTEGER NOT NULL
);

-- window: DELETE FROM rss_parts WHERE survey NOT IN (SELECT id FROM rss_surveys);
CREATE TABLE rss_parts (
    survey           INTEGER NOT NULL,
    part             TEXT    NOT NULL,
    path             TEXT,                 -- of a mapped file, or of the library whose pool it is
    resident_bytes   INTEGER NOT NULL,
    untouched_bytes  INTEGER NOT NULL      -- reserved or allocated, and not resident
);

-- window: DELETE FROM rss_sites WHERE survey NOT IN (SELECT id FROM rss_surveys);
CREATE TABLE rss_sites (
    survey           INTEGER NOT NULL,
    site             INTEGER NOT NULL,     -- in heap_sites
    resident_bytes   INTEGER NOT NULL,
    untouched_bytes  INTEGER NOT NULL,
    pinned_bytes     INTEGER NOT NULL      -- an estimate of the free memory in the arenas that its blocks keep
);

-- With -coverage: one build of an ELF file, or one text of a Python file under one version of Python.
CREATE TABLE coverage_modules (
    id              INTEGER PRIMARY KEY,
    path            TEXT NOT NULL,
    build           TEXT,                  -- a build id, or the source's SHA-256; NULL: not known
    python_version  TEXT                   -- NULL: it is native
);

CREATE TABLE coverage_loads (
    process  INTEGER NOT NULL,
    module   INTEGER NOT NULL,
    PRIMARY KEY (process, module)
) WITHOUT ROWID;

-- A source file, whole.
CREATE TABLE coverage_listings (
    id      INTEGER PRIMARY KEY,
    path    TEXT NOT NULL,
    digest  TEXT,                          -- its SHA-256; both NULL: it could not be read as it was compiled
    text    TEXT
);

-- A native function or a Python code object. The next three tables list all of its parts, run or not.
CREATE TABLE coverage_routines (
    id           INTEGER PRIMARY KEY,
    module       INTEGER NOT NULL,
    name         TEXT    NOT NULL,
    is_function  INTEGER NOT NULL,         -- not the body of a module, class, lambda or comprehension
    listing      INTEGER,
    first_line   INTEGER,
    address      INTEGER NOT NULL,         -- of its first block: in the ELF file, or 0 for Python
    size_bytes   INTEGER NOT NULL,
    digest       TEXT                      -- of its bytecode
);

CREATE TABLE coverage_lines (
    routine  INTEGER NOT NULL,
    listing  INTEGER NOT NULL,
    line     INTEGER NOT NULL,
    PRIMARY KEY (routine, listing, line)
) WITHOUT ROWID;

CREATE TABLE coverage_blocks (
    routine  INTEGER NOT NULL,
    address  INTEGER NOT NULL,             -- in the ELF file, or a bytecode offset
    PRIMARY KEY (routine, address)
) WITHOUT ROWID;

-- Each way out of a block that ends in a choice.
CREATE TABLE coverage_branches (
    routine  INTEGER NOT NULL,
    address  INTEGER NOT NULL,
    target   INTEGER NOT NULL,             -- the address of the block that it leads to
    listing  INTEGER,
    line     INTEGER,
    PRIMARY KEY (routine, address, target)
) WITHOUT ROWID;

-- What never ran in a process needs no row in these three.
CREATE TABLE coverage_line_counts (
    process  INTEGER NOT NULL,
    routine  INTEGER NOT NULL,
    listing  INTEGER NOT NULL,
    line     INTEGER NOT NULL,
    count    INTEGER NOT NULL,
    PRIMARY KEY (process, routine, listing, line)
) WITHOUT ROWID;

CREATE TABLE coverage_block_counts (
    process       INTEGER NOT NULL,
    routine       INTEGER NOT NULL,
    address       INTEGER NOT NULL,
    entries       INTEGER NOT NULL,
    taken         INTEGER NOT NULL,        -- control did not fall through to the next block
    mispredicted  INTEGER NOT NULL,
    PRIMARY KEY (process, routine, address)
) WITHOUT ROWID;

CREATE TABLE coverage_branch_counts (
    process  INTEGER NOT NULL,
    routine  INTEGER NOT NULL,
    address  INTEGER NOT NULL,
    target   INTEGER NOT NULL,
    count    INTEGER NOT NULL,
    PRIMARY KEY (process, routine, address, target)
) WITHOUT ROWID;
