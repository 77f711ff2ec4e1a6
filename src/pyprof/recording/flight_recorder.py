"""-window: keeps the recording to its last stretch, and saves that on demand."""

import itertools
import sqlite3

from pyprof.bundle import directory
from pyprof.bundle.model import Manifest
from pyprof.errors import PyprofError
from pyprof.recording import output_bundle
from pyprof.recording.instrument import RecordingContext

_CUTS_PER_WINDOW = 4
_SHORTEST_CUT_NS = 250_000_000
_SHORTEST_SWEEP_NS = 2_000_000_000


class FlightRecorder:
    def __init__(self, context: RecordingContext, window_ns: int, basename: str, manifest: Manifest) -> None:
        self._context = context
        self._window_ns = window_ns
        self._basename = basename
        self._manifest = manifest
        self._cut_due_ns = self._sweep_due_ns = window_ns
        self._asked_ns: list[int] = []
        self._savings = itertools.count(1)

    def ask_to_save(self) -> None:
        self._asked_ns.append(self._context.writer.now_ns())

    def tick(self, complete_until_ns: int) -> list[str]:
        """Called when the instruments have written all until a time. Returns what to tell the user."""
        messages = []
        while self._asked_ns and self._asked_ns[0] <= complete_until_ns:
            messages.append(self._save(self._asked_ns.pop(0)))
        now_ns = self._context.writer.now_ns()
        if now_ns >= self._cut_due_ns:
            self._context.writer.keep_from(min([now_ns, *self._asked_ns]) - self._window_ns, 2 * now_ns)
            self._cut_due_ns = now_ns + max(self._window_ns // _CUTS_PER_WINDOW, _SHORTEST_CUT_NS)
        if now_ns >= self._sweep_due_ns:
            self._context.sampler.forget()
            self._sweep_due_ns = now_ns + max(self._window_ns, _SHORTEST_SWEEP_NS)
        return messages

    def finish(self, end_ns: int) -> list[str]:
        messages = [self._save(min(asked_ns, end_ns)) for asked_ns in self._asked_ns]
        self._context.writer.keep_from(end_ns - self._window_ns, end_ns)
        return messages

    def _save(self, end_ns: int) -> str:
        manifest = self._manifest._replace(created=directory.local_time())
        try:
            with output_bundle.opened(
                self._context.plan, self._basename, manifest, next(self._savings)
            ) as bundle:
                try:
                    self._context.writer.copy_to(bundle.path, end_ns - self._window_ns, end_ns)
                except (sqlite3.Error, OSError) as error:
                    output_bundle.discard(self._context.plan, bundle)
                    raise PyprofError(f"{error}. Free some space.") from error
        except PyprofError as error:
            return f"the window was not saved: {error}"
        return f"saved the window as {bundle.path}"
