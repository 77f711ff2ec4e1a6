"""typist.py [impatient] LINE...: runs shell lines in turn. One that attaches finds a `myapp`, of pid 823.

It prints each line's exit status, output and length, and whether myapp lived on, as JSON. With `impatient`, a
recording that waits for nothing but its time limit gets SIGTERM soon after it has begun.
"""

import json
import os
import pty
import re
import subprocess
import sys
import threading
import time

impatient = sys.argv[1] == "impatient"
for line in sys.argv[1 + impatient :]:
    myapp = None
    is_watching = bool(re.search(r" -a \w|-activitymonitor$|(dump|heap) myapp", line))
    if is_watching:
        last_id = 0
        while last_id < 822:
            (thread := threading.Thread()).start()
            thread.join()
            last_id = thread.native_id
        program = [sys.executable, "app.py"] if "-a app" in line else ["./myapp"]
        myapp = subprocess.Popen([*program, "serve"], stdout=-1)
        myapp.stdout.readline()
        line = "exec " + line.replace("-a PID", f"-a {myapp.pid}")
    began = time.monotonic()
    reading, writing = pty.openpty() if "--live" in line else os.pipe()
    shell = subprocess.Popen(["bash", "-o", "pipefail", "-c", line], stdout=writing, stderr=writing)
    os.close(writing)
    said, is_due = b"", is_watching and impatient
    try:
        while chunk := os.read(reading, 65536):
            said += chunk
            if is_due and b"recording" in said:
                is_due = False
                threading.Timer(0.6, shell.terminate).start()
    except OSError:  # That is how a terminal ends.
        pass
    result = {"line": line, "status": shell.wait(), "seconds": time.monotonic() - began}
    result |= {"said": said.decode(errors="replace"), "lives": myapp and myapp.poll() is None}
    print(json.dumps(result), flush=True)
    if myapp:
        myapp.kill()
        myapp.communicate()
