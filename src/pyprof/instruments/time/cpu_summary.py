"""The section of -timeprofiler: where the CPU time went."""

from collections import Counter

from pyprof import layout
from pyprof.analysis import code_names, usage
from pyprof.analysis.call_tree import Code
from pyprof.analysis.functions import FunctionCost, function_tree
from pyprof.analysis.lines import HotLine, line_index
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.profile import Profile, call_tree_of, laid_over, profile_of, weights_of
from pyprof.analysis.selection import WHOLE, Selection, selected_processes
from pyprof.bundle.model import Kind, Marker, Process
from pyprof.formats.summary import hot_tables
from pyprof.formats.summary.hot_tables import worth_a_row
from pyprof.formats.summary.section import Section
from pyprof.instruments.time import own_code
from pyprof.instruments.time.account import account_of
from pyprof.text import printable
from pyprof.units import counted, duration, share

_FUNCTIONS, _CALLERS, _LINES, _PATHS = 8, 4, 6, 4
_OWN_FUNCTIONS, _OWN_LINES = 8, 6
_NAMED_IMAGES = 2
_FEW_SAMPLES = 100

_CODE_NAMES = {
    Code.PYTHON: "Python",
    Code.BUILT_IN: "built-ins",
    Code.NATIVE: "native",
    Code.KERNEL: "kernel",
    Code.UNKNOWN: "not known",
    Code.PYPROF: "pyprof's own work",
}
_MARKER_MEANINGS = {
    Marker.TRUNCATED.value: "they were too deep, and lack their outermost frames",
    Marker.MISSING.value: "unwinding stopped early, so some native callers are absent",
}


class TimeProfiler(Section):
    def lines(self, process: Process) -> list[str]:
        if usage.samples(self._bundle, process):
            return self.combined(Selection(processes=frozenset({process.id})))
        return [
            f"TIME PROFILER  no samples{_samplers([process])}",
            *layout.wrapped(self._why_no_samples(process)),
        ]

    def leading(self, selection: Selection) -> list[str]:
        account = account_of(self._bundle, selection)
        if not (table := own_code.functions(account, _OWN_FUNCTIONS, with_packages=not account.has_own_code)):
            return []
        if not account.has_own_code:
            advice = "To see an installed application by function: pyprof summary --own PACKAGE"
            has_python = any(each.python_version for each in selected_processes(self._bundle, selection))
            title = "BY PACKAGE  no stack holds code of yours"
            return [title, *table, *[layout.INDENT + advice] * has_python]
        lines = ["YOUR CODE  with the libraries and native code that it calls", *table]
        for note in own_code.inferred, own_code.outside, own_code.without_stack:
            lines += layout.wrapped(note(account) or "")
        if by_line := own_code.lines(self._bundle, account, _OWN_LINES):
            lines += ["", *by_line]
        return lines

    def leading_rows(self, most: int) -> list[str]:
        return own_code.functions(account_of(self._bundle, WHOLE), most)

    def combined(self, selection: Selection) -> list[str]:
        bundle, processes = self._bundle, selected_processes(self._bundle, selection)
        account = account_of(bundle, selection)
        profile = profile_of(bundle, selection)
        if account.pool_samples:
            profile = laid_over(call_tree_of(bundle), [*weights_of(bundle, selection), account.pool_samples])
        if not profile.total:
            return ["TIME PROFILER  no samples"]
        total, costs = profile.total, hot_tables.notable_costs(bundle, profile)
        interval = duration(self._interval_ns)
        lines = [f"TIME PROFILER  {self._amount(total)}, one per {interval}{_samplers(processes)}"]
        for sentence in [_split(profile, processes, _busiest_images(profile)), *_caveats(costs, total)]:
            lines += layout.wrapped(sentence)
        if inferred := account.pool_samples.total():
            lines += layout.wrapped(
                f"{inferred:,} are of libraries' own threads, inferred to work for this code."
            )
        hottest = _hottest(costs, total, _FUNCTIONS)
        shown = {cost.function for cost in hottest}
        others = [cost for cost in costs if cost.function not in shown]
        callers = hot_tables.callers(others, total, _CALLERS, ownership_of(bundle).is_own)
        lines += ["", *hot_tables.functions(hottest + callers, total, self._interval_ns)]
        hot_lines = self._hot_lines(profile, _LINES)
        listed = {(frame.function.file, frame.line) for frame in account.lines}
        if any((line.file, line.line) not in listed for line in hot_lines):
            lines += ["", f"{layout.INDENT}Hottest lines, with the native code that they call"]
            lines += hot_tables.lines(hot_lines, total, bundle.sources)
        paths = function_tree(bundle).hottest_paths(profile, _PATHS)
        paths[1:] = [path for path in paths[1:] if worth_a_row(path.value, total)]
        return [*lines, "", f"{layout.INDENT}Hottest call paths", *hot_tables.paths(paths, total)]

    def headline(self) -> list[str]:
        profile = profile_of(self._bundle, WHOLE)
        if not (total := profile.total):
            return [f"No samples were {'kept' if self._bundle.dropped else 'taken'}. {self._when_sampled()}"]
        sampled = [process for process in self._bundle.processes if self._bundle.sample_counts[process.id]]
        where = f" in {len(sampled):,} processes" if len(sampled) > 1 else ""
        amount, split = self._amount(total), _split(profile, sampled, least=0.025)
        forms = [
            f"{start}: {split}"
            for start in (amount + where, amount, f"{duration(total * self._interval_ns)} of CPU")
        ]
        return [next(form for form in forms if len(form) <= layout.WIDTH or form is forms[-1])]

    @property
    def _interval_ns(self) -> int:
        return self._bundle.recording.interval_ns

    def _hot_lines(self, profile: Profile, most: int) -> list[HotLine]:
        hottest = line_index(self._bundle).hottest(profile, most)
        return hottest[:1] + [line for line in hottest[1:] if worth_a_row(line.value, profile.total)]

    def _amount(self, samples: int) -> str:
        return f"{duration(samples * self._interval_ns)} of CPU from {counted(samples, 'sample')}"

    def _why_no_samples(self, process: Process) -> str:
        bundle = self._bundle
        if usage.dropped(bundle, process):
            return "All of this process's samples were dropped."
        seen = f"It was recorded for {duration(usage.lifetime_ns(bundle, process))}"
        used = "" if process.cpu_ns is None else f" and used {duration(process.cpu_ns)} of CPU"
        return f"{seen}{used}. {self._when_sampled()}"

    def _when_sampled(self) -> str:
        return f"Samples are taken every {duration(self._interval_ns)} of CPU time, so waiting has none."


def _samplers(processes: list[Process]) -> str:
    names = sorted({printable(process.sampler) for process in processes if process.sampler})
    return f", {' and '.join(names)} sampler" if names else ""


def _hottest(costs: list[FunctionCost], total: int, most: int) -> list[FunctionCost]:
    return costs[:1] + [cost for cost in costs[1:most] if worth_a_row(cost.own, total)]


def _split(profile: Profile, processes: list[Process], native_detail: str = "", least: float = 0) -> str:
    if any(process.sampler == "py-spy" for process in processes):
        return "py-spy counts native time for the calling Python line."
    return ", ".join(
        f"{name} {share(profile.by_code[code], profile.total)}{native_detail if code is Code.NATIVE else ''}"
        for code, name in _CODE_NAMES.items()
        if profile.by_code.get(code, 0) > least * profile.total
    )


def _busiest_images(profile: Profile) -> str:
    by_path: Counter[str] = Counter()
    for node, value in profile.native.items():
        if image := profile.calls.frame(node).function.image:
            by_path[image.path] += value
    shares = [
        f"{code_names.image_name(path)} {share(value, profile.total)}"
        for path, value in by_path.most_common(_NAMED_IMAGES)
        if worth_a_row(value, profile.total)
    ]
    return f" ({', '.join(shares)})" if shares else ""


def _caveats(costs: list[FunctionCost], total: int) -> list[str]:
    sentences = [
        f"{share(cost.total, total)} of stacks are marked {marker}: {_MARKER_MEANINGS[marker]}."
        for cost in costs
        if cost.function.kind is Kind.MARKER and (marker := cost.function.name) in _MARKER_MEANINGS
    ]
    if total < _FEW_SAMPLES:
        sentences.append("So few samples give only rough shares: record for longer, or with a shorter -I.")
    return sentences
