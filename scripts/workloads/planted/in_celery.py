"""A Celery task. As a script, it sends some and prints their results."""

from pathlib import Path

import planted
from celery import Celery

address = Path("broker").read_text()
app = Celery("in_celery", broker=address, backend=address)
task = app.task(planted.work, name="work")

if __name__ == "__main__":
    print([sent.get(timeout=300) for sent in [task.delay(seed) for seed in range(80)]])
