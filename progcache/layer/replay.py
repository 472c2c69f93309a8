"""The answers that the layer gives in the driver's place, in the form that c/answers.c reads."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from progcache.layer import messages
from progcache.layer.compiler import BUILD_LOG, BUILD_OPTIONS, KERNEL_NAMES
from progcache.layer.messages import answer, numbers, question, sized, text
from progcache.model import answers
from progcache.model.entry import Entry
from progcache.model.request import BuildRequest

NUM_KERNELS, BUILD_STATUS = 0x1167, 0x1181

# How wide each number is.
_FORMATS = {0x1196: "I", 0x1197: "I", 0x1199: "Q", 0x11B3: "N", 0x11B4: "Q"}


def of_hit(request: BuildRequest, entries: Sequence[Entry], options: bytes) -> bytes:
    facts = [json.loads(entry.facts) for entry in entries]
    if options and (of_link := facts[0].get(answers.LINK_OPTIONS)) is not None:
        options = of_link.encode("latin-1")
    program = []
    for place, entry in enumerate(entries):
        program.append(_of_build(BUILD_LOG, place, entry.log + b"\0"))
        program.append(_of_build(BUILD_OPTIONS, place, options + b"\0"))
        if not request.executable:  # it is loaded without a build
            program.append(_of_build(BUILD_STATUS, place, numbers(0)))
    names = entries[0].kernel_names
    if names:
        count = struct.pack("N", len(names))
        for query, value in ((KERNEL_NAMES, entries[0].kernels + b"\0"), (NUM_KERNELS, count)):
            program.append(question(messages.PROGRAM_INFO, query) + answer(value))
    kernels = [_section(name, [*_of_kernel(name, facts)]) for name in names]
    return b"".join([_section(b"", program), *kernels])


def of_own_options(options: bytes, device_count: int) -> bytes:
    """For a build from source to which the core added an option."""
    own = options + b"\0"
    return _section(b"", [_of_build(BUILD_OPTIONS, place, own) for place in range(device_count)])


def _section(name: bytes, items: list[bytes]) -> bytes:
    return text(name) + sized(b"".join(items))


def _of_build(query: int, place: int, value: bytes) -> bytes:
    return question(messages.BUILD_INFO, query, place) + answer(value)


def _of_kernel(name: bytes, facts: list[dict[str, Any]]) -> Iterator[bytes]:
    for place, kernels in enumerate(facts):
        if not (stored := kernels.get(name.decode("utf-8", "replace"))):
            continue
        yield _item(messages.KERNEL_INFO, answers.ATTRIBUTES, place, 0, stored["attributes"])
        for query, value in stored["group"].items():
            yield _item(messages.GROUP_INFO, int(query), place, 0, value)
        for query, (*values, past_the_end) in stored["arguments"].items():
            for index, value in [*enumerate(values), (messages.ANY_INDEX, past_the_end)]:
                yield _item(messages.ARGUMENT_INFO, int(query), place, index, value)


def _item(call: int, query: int, place: int, index: int, stored: answers.Stored) -> bytes:
    value: answers.Answer
    if isinstance(stored, list):
        value = stored[0]
    elif isinstance(stored, str):
        value = stored.encode("latin-1") + b"\0"
    else:
        value = struct.pack(_FORMATS[query], stored)
    return question(call, query, place, index) + answer(value)
