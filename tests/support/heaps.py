"""Takes the census of running programs."""

import json

from pyprof.census.capture import census
from pyprof.census.json import json_of


def heaps_of(pid):
    """The processes in the command's JSON, but made in this process, which is quicker."""
    return json.loads(json_of(census(pid)))["processes"]


def holders_of(process):
    return {holder["path"]: holder["bytes"] for holder in process["holders"]}
