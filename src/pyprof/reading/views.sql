-- Totals that people often want. docs/query.md describes each.

CREATE TEMP VIEW wait_totals AS
SELECT process, tid, thread_name, reason, user_function, user_file, user_line,
       total(end_ns - start_ns) / 1e9 AS seconds
FROM named_waits GROUP BY thread, reason, user_function, user_file, user_line;

CREATE TEMP VIEW span_totals AS
SELECT process, name, kind, count(*) AS count, total(end_ns - start_ns) / 1e9 AS seconds,
       CASE WHEN count(own_ns) = count(*) THEN total(own_ns) / 1e9 END AS own_seconds,
       max(end_ns - start_ns) / 1e9 AS longest_seconds
FROM spans WHERE kind IN ('span', 'async') GROUP BY process, name, kind;

CREATE TEMP VIEW syscall_totals AS
SELECT process, call AS name, sum(count) AS calls, sum(errors) AS errors, total(total_ns) / 1e9 AS seconds,
       max(longest_ns) / 1e9 AS longest_seconds
FROM trace_totals WHERE kind = 'call' GROUP BY process, call;

CREATE TEMP VIEW counter_totals AS
SELECT process, event,
       CASE WHEN sum(running_ns) >= sum(enabled_ns) THEN sum(count)
            ELSE CAST(round(total(count) * sum(enabled_ns) / sum(running_ns)) AS INTEGER) END AS count,
       sum(running_ns) < sum(enabled_ns) AS scaled
FROM counters GROUP BY process, event;

-- A target writes the amounts below, and can make them absurd. sum() would then fail, where total() cannot.
CREATE TEMP VIEW mpi_call_totals AS
SELECT process, call, kind, CAST(total(calls) AS INTEGER) AS calls, CAST(total(bytes) AS INTEGER) AS bytes,
       total(total_ns) / 1e9 AS seconds, max(longest_ns) / 1e9 AS longest_seconds
FROM mpi_totals GROUP BY process, call, kind;

CREATE TEMP VIEW call_edges AS
SELECT threads.process, caller.top_function AS caller, site.top_file AS file, site.top_line AS line,
       callee.top_function AS callee, callee.top_file AS callee_file, CAST(total(calls) AS INTEGER) AS calls,
       total(own_ns) / 1e9 AS own_seconds, total(total_ns) / 1e9 AS total_seconds
FROM call_sites JOIN threads ON threads.id = thread
LEFT JOIN stack_frames AS caller ON caller.stack = caller_stack
LEFT JOIN stack_frames AS site ON site.stack = site_stack
LEFT JOIN stack_frames AS callee ON callee.stack = callee_stack
GROUP BY 1, 2, 3, 4, 5, 6, callee.top_line;

CREATE TEMP VIEW heap_totals AS
SELECT process, user_function, user_file, user_line, CAST(total(allocated_bytes) AS INTEGER) AS allocated_bytes,
       CAST(total(allocated_blocks) AS INTEGER) AS allocated_blocks,
       CAST(total(peak_bytes) AS INTEGER) AS peak_bytes,
       CAST(total(held_bytes) AS INTEGER) AS held_bytes,
       CASE WHEN heaps.scan IS NOT NULL THEN CAST(total(lost_bytes) AS INTEGER) END AS lost_bytes,
       max(sites.step_bytes) > 0 AS estimated
FROM named_heap_sites AS sites LEFT JOIN heaps USING (process)
GROUP BY process, user_function, user_file, user_line;

CREATE TEMP VIEW coverage_totals AS
SELECT path AS file, line, CAST(total(count) AS INTEGER) AS count
FROM (SELECT listing, line, 0 AS count FROM coverage_lines
      UNION ALL SELECT listing, line, count FROM coverage_line_counts)
JOIN coverage_listings ON id = listing WHERE line > 0 GROUP BY path, line;
