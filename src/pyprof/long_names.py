"""Shortens C++ and Rust names where they are alike. A cut end would lose the function, or what differs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

_GAP = "…"
_TOKEN = re.compile(r"(?:operator(?:\(\)|\[\]|[-+*/%^&|~!=<>]+)|\{+[^{}]*\}+|~?\w+)(?:::)?|::|->|, | as |.")
_OPENING, _CLOSING = frozenset("<(["), frozenset(">)]")
_LONGEST = 2000
_SHORTEST_START = 6
"""Of a word that does not fit whole."""


class _Token(NamedTuple):
    text: str
    depth: int
    """In brackets. A bracket has the depth of what is around it."""

    @property
    def is_word(self) -> bool:
        return self.text[0].isalnum() or self.text[0] in "_~"


def is_scoped(text: str) -> bool:
    """Whether it is such a name, as against a sentence or a line of source."""
    if "::" not in text or len(text) > _LONGEST or not text.isascii() or text.endswith((")", ";")):
        return False
    return not any(token.depth == 0 and token.text in (" ", ", ") for token in _tokens(text))


def shortened(names: Iterable[str], width: int) -> dict[str, str]:
    """Those that are too wide, each as it fits. Different names never come out alike."""
    split = {name: _tokens(name) for name in names}
    branches: defaultdict[int, set[str]] = defaultdict(set)
    for tokens in split.values():
        for start, token in zip(_starts(tokens), [*tokens, _Token("", 0)], strict=True):
            branches[start].add(token.text)
    short = {}
    seen = Counter(name for name in split if len(name) <= width)
    for name, tokens in split.items():
        if len(name) > width:
            telling = [at for at, start in enumerate(_starts(tokens)[:-1]) if len(branches[start]) > 1]
            text = _fitted(tokens, telling, width)
            seen[text] += 1
            number = f" #{seen[text]}" if seen[text] > 1 else ""
            short[name] = _without_middle(text, width - len(number)) + number
    return short


def _tokens(name: str) -> list[_Token]:
    tokens, depth = [], 0
    for text in _TOKEN.findall(name):
        depth -= text in _CLOSING and depth > 0
        tokens.append(_Token(text, depth))
        depth += text in _OPENING
    return tokens


def _own_name(tokens: list[_Token]) -> int:
    """The index of the function's own name. A closure goes by the function that it is in."""
    words = (at for at, token in enumerate(tokens) if token.is_word and not token.depth)
    return max(words, default=len(tokens) - 1)


def _starts(tokens: list[_Token]) -> list[int]:
    """A hash of each start of a name, with the function's own name: only namesakes need telling apart."""
    hashes = [hash(tokens[_own_name(tokens)].text)]
    for token in tokens:
        hashes.append(hash((hashes[-1], token.text)))
    return hashes


def _fitted(tokens: list[_Token], telling: list[int], width: int) -> str:
    own = _own_name(tokens)
    kept = {at for at in range(own, len(tokens)) if not tokens[at].depth}
    for at in reversed(telling):
        # A namespace that differs says less than what is in it.
        end = next((each for each in range(at, len(tokens)) if not tokens[each].text.endswith("::")), at)
        for wanted in {at, end}, {at}:
            if len(_joined(tokens, kept | wanted)) <= width or (wanted == {at} and at == telling[-1]):
                kept |= wanted
                break

    def importance(at: int) -> tuple[int, int]:
        text, depth = tokens[at]
        is_namespace = text.endswith("::") and text[0].islower() and at != own - 1
        return depth + 3 * is_namespace, at if depth else -at

    for at in sorted(range(len(tokens)), key=importance):
        if (excess := len(_joined(tokens, kept | {at})) - width) > 0:
            if len(start := tokens[at].text[: -excess - 1]) >= _SHORTEST_START:
                tokens = [*tokens[:at], tokens[at]._replace(text=start + _GAP), *tokens[at + 1 :]]
                kept.add(at)
            break
        kept.add(at)
    return _joined(tokens, kept)


def _joined(tokens: list[_Token], kept: set[int]) -> str:
    parts = [_GAP * (at > 0 and at - 1 not in kept) + tokens[at].text for at in sorted(kept)]
    return ("".join(parts) + _GAP * (len(tokens) - 1 not in kept)).replace(2 * _GAP, _GAP)


def _without_middle(text: str, width: int) -> str:
    head = max((width - 1) // 2, 0)
    return text if len(text) <= width else text[:head] + _GAP + text[len(text) - max(width - head - 1, 0) :]
