"""The words that ## could paste together, from any number of tokens."""

from __future__ import annotations

import re

from progcache.key import lexing
from progcache.key.directives import CLOCK_WORDS, LOOKUP_WORDS, PATH_WORDS

_SPECIAL = (*CLOCK_WORDS, *PATH_WORDS, *LOOKUP_WORDS)
_MAY_BEGIN_ONE = rb"_(?<!\w_)(?:_(?:[%s]\w*)?)?(?!\w)" % bytes(word[2] for word in _SPECIAL)


def special_words(texts: list[bytes]) -> dict[bytes, bytes]:
    """Those that look at the clock, a path or a file, each with its possible first token."""
    if not any(map(lexing.pastes, texts)):
        return {}
    beginnings = {token for text in texts for token in re.findall(_MAY_BEGIN_ONE, text)}
    if not any(word.startswith(each) and word != each for word in _SPECIAL for each in beginnings):
        return {}
    tokens: set[bytes] = set().union(*map(lexing.words, texts))
    return {word: first for word in _SPECIAL if (first := first_piece(word, tokens))}


def first_piece(word: bytes, tokens: set[bytes]) -> bytes:
    """Of two or more tokens that spell the word. Empty if none do."""
    ends = {len(word)}  # from each of these places, tokens spell the rest
    for start in range(len(word) - 1, 0, -1):
        if any(word[start:end] in tokens for end in ends):
            ends.add(start)
    return next((word[:end] for end in sorted(ends)[-2::-1] if word[:end] in tokens), b"")
