"""Runs pyprof, with the program's end falling between a reading of its heap's totals and that of its sites.
The program makes the file `ready`, and ends once it finds `go`."""

import time
from pathlib import Path

import psutil

from pyprof.cli.main import main
from pyprof.instruments.heap.record.site_totals import SiteTotals

changed_sites = SiteTotals.changed_sites


def after_the_end(totals):
    if Path("ready").exists() and not Path("go").exists():
        Path("go").touch()
        program = psutil.Process(totals._session.tracked.row.pid)
        while program.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
    return changed_sites(totals)


SiteTotals.changed_sites = after_the_end
main()
