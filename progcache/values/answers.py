"""A driver's answers about a program: how an entry stores them, and how a hit replays them.

A program loaded from a binary lacks the log, the attributes and more. So an entry records what the
driver answered for the source build, and a hit gives those answers instead of asking the driver.
"""

import struct
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from progcache.values.entry import Entry, Provenance

# Each clGet...Info call is named by its position in OpenCL's dispatch table.
PLATFORM_INFO, DEVICE_INFO, PROGRAM_INFO, BUILD_INFO = 1, 3, 32, 33
KERNEL_INFO, GROUP_INFO, ARGUMENT_INFO = 39, 40, 101

NUM_KERNELS, KERNEL_NAMES = 0x1167, 0x1168
BUILD_STATUS, BUILD_OPTIONS, BUILD_LOG = 0x1181, 0x1182, 0x1183
NUM_ARGS, ATTRIBUTES = KERNEL_QUERIES = (0x1191, 0x1195)
# CL_KERNEL_WORK_GROUP_SIZE, _COMPILE_WORK_GROUP_SIZE and _LOCAL_MEM_SIZE. The driver enforces these
# at launch, so a binary that differs from its source build in one of them is not used.
BINDING_GROUP_QUERIES = (0x11B0, 0x11B1, 0x11B2)
# _PREFERRED_WORK_GROUP_SIZE_MULTIPLE and _PRIVATE_MEM_SIZE are only advice, so a hit replays them.
ADVISORY_GROUP_QUERIES = (0x11B3, 0x11B4)
GROUP_QUERIES = BINDING_GROUP_QUERIES + ADVISORY_GROUP_QUERIES
ARGUMENT_NUMBERS = (0x1196, 0x1197, 0x1199)  # the address, access and type qualifiers
ARGUMENT_TEXTS = (0x1198, 0x119A)  # the type's name and the argument's name
ARGUMENT_QUERIES = ARGUMENT_NUMBERS + ARGUMENT_TEXTS

# The `struct` format of each replayed answer that is a number. All other answers are text.
NUMBER_FORMATS = {NUM_KERNELS: "N", BUILD_STATUS: "i", 0x11B3: "N", 0x11B4: "Q"}
NUMBER_FORMATS |= {0x1196: "I", 0x1197: "I", 0x1199: "Q"}

# Names in an entry's facts. The space keeps them apart from the names of kernels.
_LINK_OPTIONS, _QUICK = " options", " quick"


class Question(NamedTuple):
    call: int
    query: int
    device: int = 0  # a position among the build's devices
    argument: int = 0


Answer = bytes | int  # the value as the driver wrote it, or its error code
KernelAnswers = dict[Question, Answer]
_Stored = int | str | list[int]  # in JSON: a number, bytes as Latin-1, or [error code]


class Row(NamedTuple):
    """The answers to one query. Each stands for its argument and all later ones, up to the next."""

    call: int
    query: int
    device: int
    answers: dict[int, Answer]  # by argument, in order; a query without arguments has only 0


def answer_in(rows: Iterable[Row], asked: Question) -> Answer | None:
    for call, query, device, answers in rows:
        if (call, query, device) == asked[:3]:
            return answers[max(first for first in answers if first <= asked.argument)]
    return None


def text_of(answer: Answer) -> bytes:
    """The answer without its closing NUL, or empty if the answer is an error code."""
    return answer.removesuffix(b"\0") if isinstance(answer, bytes) else b""


def binding(kernel: KernelAnswers | None) -> list[Answer] | None:
    """The answers in which a loaded binary must agree with its source build."""
    questions = [Question(GROUP_INFO, query) for query in BINDING_GROUP_QUERIES]
    return (
        [kernel[each] for each in (Question(KERNEL_INFO, NUM_ARGS), *questions)] if kernel else None
    )


def encode(
    provenance: Provenance,
    quick: bool,
    link_options: bytes | None,
    kernels: Mapping[bytes, KernelAnswers | None],
) -> bytes:
    """Makes an entry's facts. `link_options` are a link's options as the driver reports them."""
    import json

    facts: dict[str, object] = {"": provenance.as_text()}
    if quick:
        facts[_QUICK] = True
    if link_options is not None:
        facts[_LINK_OPTIONS] = link_options.decode("latin-1")
    for name, kernel in kernels.items():
        if kernel:
            stored = {question: _stored(question.query, each) for question, each in kernel.items()}
            facts[name.decode("utf-8", "replace")] = {
                "attributes": stored[Question(KERNEL_INFO, ATTRIBUTES)],
                "group": {q: stored[Question(GROUP_INFO, q)] for q in ADVISORY_GROUP_QUERIES},
                "arguments": {
                    query: [each for question, each in stored.items() if question.query == query]
                    for query in ARGUMENT_QUERIES
                },
            }
    return json.dumps(facts, separators=(",", ":")).encode()


def is_quick(entry: Entry) -> bool:
    """Whether PoCL's binary lacks its generic code. JSON escapes such quotes within a text."""
    return f',"{_QUICK}":true'.encode() in entry.facts


class Replay:
    """The answers that a hit gives instead of the driver, read from one entry for each device."""

    def __init__(self, entries: Sequence[Entry], is_executable: bool) -> None:
        self._entries, self._is_executable = entries, is_executable

    @property
    def kernel_names(self) -> list[bytes] | None:
        """None if the driver must be asked: for an object or a library."""
        return self._entries[0].kernel_names if self._is_executable else None

    @property
    def link_options(self) -> bytes | None:
        options: str | None = self._facts[0].get(_LINK_OPTIONS)
        return None if options is None else options.encode("latin-1")

    def of_program(self) -> list[Row]:
        """The program's answers, except its options: `ProgramQueries.options_seen` gives those."""
        rows = []
        for index, entry in enumerate(self._entries):
            rows.append(Row(BUILD_INFO, BUILD_LOG, index, {0: entry.log + b"\0"}))
            if not self._is_executable:  # an object is loaded without a build, so it has no status
                rows.append(_row(BUILD_INFO, BUILD_STATUS, index, [0]))
        if (names := self.kernel_names) is not None:
            rows.append(Row(PROGRAM_INFO, KERNEL_NAMES, 0, {0: self._entries[0].kernels + b"\0"}))
            rows.append(_row(PROGRAM_INFO, NUM_KERNELS, 0, [len(names)]))
        return rows

    def of_kernel(self, name: str) -> list[Row]:
        rows = []
        for device, kernel in enumerate(facts.get(name) for facts in self._facts):
            if not kernel:
                continue
            rows.append(_row(KERNEL_INFO, ATTRIBUTES, device, [kernel["attributes"]]))
            for query, value in kernel["group"].items():
                rows.append(_row(GROUP_INFO, int(query), device, [value]))
            for query, values in kernel["arguments"].items():
                rows.append(_row(ARGUMENT_INFO, int(query), device, values))
        return rows

    @cached_property
    def _facts(self) -> list[dict[str, Any]]:
        import json

        return [json.loads(entry.facts) for entry in self._entries]


def _stored(query: int, answer: Answer) -> _Stored:
    if isinstance(answer, int):
        return [answer]
    if query in NUMBER_FORMATS:
        return int.from_bytes(answer, sys.byteorder)
    return text_of(answer).decode("latin-1")


def _row(call: int, query: int, device: int, stored: list[_Stored]) -> Row:
    """Most rows repeat one answer, such as that the driver knows nothing of the arguments."""
    answers: dict[int, Answer] = {}
    previous = None
    for argument, each in enumerate(stored):
        if each == previous:
            continue
        previous = each
        if isinstance(each, list):
            answers[argument] = each[0]
        elif isinstance(each, str):
            answers[argument] = each.encode("latin-1") + b"\0"
        else:
            answers[argument] = struct.pack(NUMBER_FORMATS[query], each)
    return Row(call, query, device, answers)
