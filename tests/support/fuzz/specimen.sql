-- A two-second recording of two processes, with a few sound rows in every table. 1e6 ns is a millisecond.
INSERT INTO recording VALUES ('host', 'x86_64', 5e9, 1.7e18, 0, 2e9, 1e6, 1);
INSERT INTO speeds VALUES ('probe', 9000);
INSERT INTO warnings VALUES ('code', NULL, 'About all.'), ('other', 1, 'About one.');
INSERT INTO processes VALUES
    (0, 100, NULL, 'app', '["app", "a b"]', 0, 2e9, 0, 'native', '3.11.2', 9e8, 5e7),
    (1, 101, 0, 'child', '["child"]', 1e8, NULL, NULL, 'py-spy', '3.8.1', 2e8, 2e7);
INSERT INTO threads VALUES (1, 0, 100, 'main'), (2, 0, 102, 'worker'), (3, 1, 101, 'child');
INSERT INTO images VALUES (1, '/usr/bin/python3.11', 'aa', 'interpreter'), (2, '/app/libwork.so', 'bb', 'plain');
INSERT INTO files VALUES (1, '/app/app.py'), (2, '/app/work.c');
INSERT INTO functions VALUES
    (1, 'python', 'main', 1, 1, NULL), (2, 'python', 'Job.work', 1, 5, NULL), (3, 'native', 'add', 2, 3, 2),
    (4, 'native', '_PyEval_EvalFrameDefault', NULL, NULL, 1), (5, 'kernel', 'do_syscall_64', NULL, NULL, NULL),
    (6, 'marker', '[truncated]', NULL, NULL, NULL), (7, 'native', 'inlined', 2, 9, 2);
INSERT INTO locations VALUES
    (1, 0, 1, 2, 2), (2, 0, 2, 6, 4), (3, 0, 3, 4, 4098), (3, 1, 7, 10, NULL), (4, 0, 4, NULL, 8192),
    (5, 0, 5, NULL, NULL), (6, 0, 6, NULL, NULL);
INSERT INTO stacks VALUES
    (1, 0, 4), (2, 1, 1), (3, 2, 2), (4, 3, 3), (5, 4, 5), (6, 0, 6), (7, 6, 2), (8, 0, 1), (9, 0, 2), (10, 0, 3);
CREATE TEMP VIEW ticks AS WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 18) SELECT n FROM up;
INSERT INTO samples SELECT n * 1e8 + stacks.id * 1e6, 1 + n % 3, stacks.id FROM ticks, stacks WHERE id BETWEEN 2 AND 7;
INSERT INTO sample_counts SELECT thread, stack, count(*), 12 FROM samples WHERE rowid <= 12 GROUP BY 1, 2;
INSERT INTO waits VALUES
    (1, 1e8, 9e8, 1, 3, 'lock', NULL, NULL), (2, 2e8, 8e8, 2, 3, 'gil', 1, 4), (3, 9e8, 19e8, 3, 7, 'sleep', NULL, NULL);
INSERT INTO task_waits VALUES (1, 1e8, 5e8, 0, 3), (2, 6e8, NULL, 0, 7);
INSERT INTO task_passes VALUES (1e9, 0, 10, 1e9, 2e8, 1);
INSERT INTO blocked_threads SELECT thread, 1e9, stack, 'lock', 'for the lock a', 'inferred', thread, NULL FROM waits LIMIT 1;
INSERT INTO dropped VALUES (1e8, 0, 'late', 2), (2e8, NULL, 'overflow', 30);
INSERT INTO sources VALUES (1, 2, 'Job().work()'), (1, 6, 'add(1, 2)'), (2, 4, 'return a + b;');
INSERT INTO machine_code VALUES (2, 4096, x'85ff7403ffc790c3', 'work.c');
INSERT INTO bytecodes VALUES (1, 11, x'97007c0072026401530064005300', x'');
INSERT INTO bytecode_locations VALUES (1, 1), (2, 1);
INSERT INTO spans VALUES
    (0, 100, 'span', 'load', NULL, 1e8, 15e8, 1e9, 0, 0, NULL, '{"rows": 3}'),
    (0, 100, 'span', 'parse', 'io', 2e8, 6e8, 4e8, 0, 0, NULL, NULL),
    (0, 102, 'async', 'fetch', NULL, 0, 2e9, NULL, 1, 1, NULL, NULL),
    (1, 101, 'instant', 'ready', NULL, 3e8, 3e8, NULL, 0, 0, NULL, NULL),
    (1, 101, 'counter', 'depth', NULL, 4e8, 4e8, NULL, 0, 0, 2.5, NULL);
INSERT INTO span_allocations SELECT n * 1e8, 1, 4, 0, 4096, 8192 FROM ticks;
INSERT INTO span_gaps VALUES (0, 7e8, 8e8, 5);
INSERT INTO activity SELECT n * 1e8, n % 2, n * 4e7, n * 1e7, n * 3e6, n * 2e6, n * 1e6, 2, n, n * 9, n * 8, n, n, n, n FROM ticks;
INSERT INTO syscalls VALUES
    (1e8, 5e8, 1, 'read', 9, NULL, 4, '/data'), (7e8, 900, 2, 'openat', -2, 'ENOENT', NULL, NULL),
    (0, NULL, 3, 'execve', NULL, NULL, NULL, NULL);
INSERT INTO scheduling VALUES (0, 1e8, 1, 'running', 0), (1e8, 6e8, 1, 'blocked', NULL), (6e8, 7e8, 1, 'runnable', NULL);
INSERT INTO faults VALUES (1e8, 1, 0), (2e8, 3, 1);
INSERT INTO trace_totals VALUES
    (1e9, 0, 1, 'call', 'read', 4, 3, 0, 5e8, 5e8), (1e9, 0, 2, 'call', 'openat', 3, 5000, 4000, 9e6, 2e4),
    (1e9, 0, 1, 'running', NULL, NULL, 2, 0, 4e8, 3e8), (1e9, 0, 1, 'blocked', NULL, NULL, 1, 0, 5e8, 5e8),
    (1e9, 0, 1, 'runnable', NULL, NULL, 1, 0, 1e8, 1e8), (1e9, 1, 3, 'major-fault', NULL, NULL, 9, 0, 0, 0),
    (1e9, NULL, NULL, 'lost', NULL, NULL, 2, 0, 0, 0), (1e9, 0, 2, 'unlisted', NULL, NULL, 4999, 0, 0, 0);
INSERT INTO events VALUES
    ('counters', 'task-clock'), ('counters', 'cycles'), ('counters', 'instructions'), ('eventprofiler', 'page-faults');
INSERT INTO counters SELECT n * 1e8, n % 2, name, n * 1e6, 1e8, 9e7 FROM ticks, events WHERE n < 4 AND instrument = 'counters';
INSERT INTO event_samples VALUES (1e8, 1, 4, 'page-faults', 10), (2e8, 3, 7, 'page-faults', 1);
INSERT INTO mpi_processes VALUES (0, 'MPICH 4', 'mpich', 0, 1e8, 19e8, 2e9, 1, 1, 2, 3);
INSERT INTO mpi_totals VALUES
    (0, 'MPI_Send', 'send', 9, 4, 2e8, 1e8, 4096, 4096, 0, 3, 1e8), (0, 'MPI_Recv', 'receive', 10, 1, 5e8, 5e8, 64, 0, 64, 0, 0),
    (0, 'MPI_Barrier', 'barrier', 8, 1, 3e8, 3e8, 0, 0, 0, 0, 0);
INSERT INTO mpi_peers VALUES (0, 1, 4, 4096, 1, 64, 8, 8, 5e8), (0, NULL, 1, 1, 0, 0, 0, 0, 0);
INSERT INTO mpi_sizes VALUES (0, 0, 1, 0), (0, 1024, 4, 4096);
INSERT INTO mpi_communicators VALUES (0, 0, 2, '0-1', 2), (0, 7, 1, '0', NULL);
INSERT INTO mpi_calls VALUES
    (0, 1, 'MPI_Send', 9, 2e8, 3e8, 1, 1024, NULL, NULL, 0), (0, 1, 'MPI_Recv', 10, 4e8, 9e8, 1, 64, NULL, NULL, 1e8),
    (0, 1, 'MPI_Barrier', 8, 1e9, 13e8, NULL, 0, 0, 1, 1e8);
INSERT INTO mpi_current VALUES (0, 1, 'MPI_Bcast', 'collective', 9, 14e8, 0, NULL, 0, 2);
INSERT INTO call_sites VALUES
    (1, 1, NULL, NULL, 8, 1, 0, 0, 1, 1e8, 1e9, NULL, 1e9), (2, 1, 8, 8, 9, 10, 2, 1, 0, 5e8, 9e8, 1e6, 2e8),
    (3, 3, 9, 9, 10, 1000, 0, 0, 0, 4e8, 4e8, 100, 1e6);
INSERT INTO call_costs VALUES (1, 0, 1e7, 2);
INSERT INTO heaps VALUES (0, 0, 2e9, 'launch', 4096, 15e8, 'exit', 1e6), (1, 1e8, 2e9, 'fork', 0, NULL, NULL, NULL);
INSERT INTO heap_sites VALUES
    (1, 0, 4, 'malloc', 4096, 9e7, 900, 1e7, 100, 4e7, 400, 36e6, 360, 1e6, 10, 1e5, 1),
    (2, 0, 3, 'python', 4096, 1e6, 50, 1e6, 50, 0, 0, 0, 0, 0, 0, 0, 0),
    (3, 1, 7, 'mmap', 0, 8192, 2, 0, 0, 8192, 2, 4096, 1, 0, 0, 0, 0);
INSERT INTO heap_levels SELECT n * 1e8, 0, n * 2e6, n * 22e5, n * 5e6 FROM ticks;
INSERT INTO heap_changes SELECT n * 1e8, 0, 4, 4096, 5e6, 2e6 FROM ticks;
INSERT INTO rss_surveys VALUES (1, 0, 'highest', 15e8, 9e8, 0), (2, 0, 'end', 2e9, 5e8, 1e6);
INSERT INTO rss_parts VALUES
    (1, 'pools', '/app/libwork.so', 9e8, 1e8), (2, 'malloc', NULL, 3e7, 2e8), (2, 'malloc_slack', NULL, 4e8, 0),
    (2, 'files', '/app/data', 7e7, 0);
INSERT INTO rss_sites VALUES (2, 1, 3e7, 2e8, 4e8);
INSERT INTO coverage_modules VALUES (1, '/app/app.py', 'cc', '3.11'), (2, '/app/libwork.so', 'bb', NULL);
INSERT INTO coverage_loads VALUES (0, 1), (0, 2), (1, 1);
INSERT INTO coverage_listings VALUES
    (1, '/app/app.py', 'cc', 'def pick(x):' || char(10) || ' if x:' || char(10) || '  x()' || char(10)), (2, '/app/work.c', NULL, NULL);
INSERT INTO coverage_routines VALUES (1, 1, 'pick', 1, 1, 1, 0, 30, 'dd'), (2, 2, 'add', 1, 2, 3, 4096, 8, NULL);
INSERT INTO coverage_lines VALUES (1, 1, 2), (1, 1, 3), (2, 2, 4);
INSERT INTO coverage_blocks VALUES (1, 0), (1, 10), (1, 20), (2, 4096);
INSERT INTO coverage_branches VALUES (1, 0, 10, 1, 2), (1, 0, 20, 1, 2);
INSERT INTO coverage_line_counts VALUES (0, 1, 1, 2, 3), (1, 1, 1, 2, 1), (0, 2, 2, 4, 7);
INSERT INTO coverage_block_counts VALUES (0, 1, 0, 3, 3, 2), (0, 1, 20, 3, 0, 0), (0, 2, 4096, 7, 7, 2);
INSERT INTO coverage_branch_counts VALUES (0, 1, 0, 20, 3);
