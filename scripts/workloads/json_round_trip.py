"""Prints the nanoseconds of CPU time that a JSON round trip of 2,000 records takes."""

import json
import sys
import time

records = [
    {"id": n, "name": f"user {n}", "tags": ["a", f"tag{n % 50}"], "score": n / 7, "home": {"zip": str(n)}}
    for n in range(2000)
]
trips = int(sys.argv[1])
began_ns = time.thread_time_ns()
for _ in range(trips):
    json.loads(json.dumps(records))
print((time.thread_time_ns() - began_ns) / trips)
