"""What a driver says about a program's kernels, and the form in which an entry keeps it."""

import json
import sys
from collections.abc import Mapping
from typing import NamedTuple

from progcache.model.entry import Provenance

Answer = bytes | int  # the value, or the error code
Stored = int | str | list[int]  # a number, bytes as Latin-1, or [error code]

NUM_ARGS, ATTRIBUTES = KERNEL_QUERIES = (0x1191, 0x1195)
# Bounds that the driver enforces at launch: a binary that differs in one is not the same program.
# CL_KERNEL_WORK_GROUP_SIZE, _COMPILE_WORK_GROUP_SIZE and _LOCAL_MEM_SIZE.
BINDING_GROUP_QUERIES = (0x11B0, 0x11B1, 0x11B2)
# Advice, which a stored answer can replace: _PREFERRED_WORK_GROUP_SIZE_MULTIPLE, _PRIVATE_MEM_SIZE.
ADVISORY_GROUP_QUERIES = (0x11B3, 0x11B4)
GROUP_QUERIES = BINDING_GROUP_QUERIES + ADVISORY_GROUP_QUERIES
ARGUMENT_NUMBERS = (0x1196, 0x1197, 0x1199)  # the address, access and type qualifiers
ARGUMENT_TEXTS = (0x1198, 0x119A)  # the type's name, and its own
ARGUMENT_QUERIES = ARGUMENT_NUMBERS + ARGUMENT_TEXTS

LINK_OPTIONS = " options"  # among the facts, where every other name is a kernel's


class KernelAnswers(NamedTuple):
    """Each by query."""

    info: dict[int, Answer]
    group: dict[int, Answer]
    # For each argument and one past the end: which error that is depends on how it was built.
    arguments: dict[int, list[Answer]]

    @property
    def binding(self) -> list[Answer]:
        return [self.info[NUM_ARGS], *(self.group[query] for query in BINDING_GROUP_QUERIES)]


def encode(
    provenance: Provenance,
    link_options: bytes | None,
    kernels: Mapping[bytes, KernelAnswers | None],
) -> bytes:
    """`link_options` are those of a link, as the driver reads them back."""
    of_build = {"": " ".join(provenance)}
    if link_options is not None:
        of_build[LINK_OPTIONS] = link_options.decode("latin-1")
    restorable = {
        name.decode("utf-8", "replace"): {
            "attributes": _text(answers.info[ATTRIBUTES]),
            "group": {query: _number(answers.group[query]) for query in ADVISORY_GROUP_QUERIES},
            "arguments": {
                query: [
                    *map(_text if query in ARGUMENT_TEXTS else _number, answers.arguments[query])
                ]
                for query in ARGUMENT_QUERIES
            },
        }
        for name, answers in kernels.items()
        if answers
    }
    return json.dumps(of_build | restorable, separators=(",", ":")).encode()


def _text(answer: Answer) -> Stored:
    return [answer] if isinstance(answer, int) else answer.removesuffix(b"\0").decode("latin-1")


def _number(answer: Answer) -> Stored:
    return [answer] if isinstance(answer, int) else int.from_bytes(answer, sys.byteorder)
