"""Folded stacks, as flame graph tools read them: ``FRAME;FRAME;... VALUE``, outermost first."""

from collections import Counter, defaultdict
from typing import BinaryIO

from pyprof import progress
from pyprof.analysis.profile import Profile, Profiles
from pyprof.analysis.selection import Selection
from pyprof.analysis.tree import ROOT, Tree
from pyprof.bundle.model import Frame, Kind
from pyprof.bundle.reader import Bundle
from pyprof.text import printable


def write(bundle: Bundle, selection: Selection, out: BinaryIO) -> None:
    """A line per distinct stack, sorted by frame."""
    profile = Profiles(bundle).of(selection)
    texts = [_text(frame) for frame in profile.calls.frames]
    in_order = sorted(set(texts))
    ranks = {text: rank for rank, text in enumerate(in_order)}
    tree, values = _relabelled(profile, [ranks[text] for text in texts])
    children = defaultdict(list)
    for node in sorted(range(1, len(tree)), key=tree.labels.__getitem__, reverse=True):
        children[tree.parents[node]].append(node)
    line = bytearray()
    waiting = [(node, 0) for node in children[ROOT]]
    total = len(values)
    with progress.step("writing", total, lambda: total - len(values)):
        while waiting:
            node, callers_length = waiting.pop()
            line[callers_length:] = in_order[tree.labels[node]]
            if node in values:
                out.write(line + b" %d\n" % values.pop(node))
            line += b";"
            waiting += [(child, len(line)) for child in children.get(node, ())]


def _relabelled(profile: Profile, new_labels: list[int]) -> tuple[Tree, Counter[int]]:
    """Merges the stacks that differ only in what this format does not show."""
    old, tree = profile.calls.tree, Tree()
    moved = {ROOT: ROOT}
    for node in progress.each("merging stacks", old.with_ancestors(profile.own)):
        moved[node] = tree.child(moved[old.parents[node]], new_labels[old.labels[node]])
    values: Counter[int] = Counter()
    for node, value in profile.own.items():
        values[moved[node]] += value
    return tree, values


def _text(frame: Frame) -> bytes:
    function, line = frame
    text = function.name or "[unnamed]"
    if function.file is not None and line is not None:
        text += f" ({function.file}:{line})"
    if function.kind is Kind.KERNEL:
        text += "_[k]"
    # The format has no quoting, so the separator is spelt the way that control characters are.
    return printable(text).replace(";", r"\x3b").encode()
