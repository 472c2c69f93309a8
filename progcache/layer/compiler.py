"""The driver, as the core sees it: in the program's process, at the far end of a channel."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from progcache.layer import messages
from progcache.layer.messages import KINDS, STEPS, Channel, Reader, numbers, question, sized, text
from progcache.model import answers
from progcache.model.answers import Answer, KernelAnswers
from progcache.model.errors import Error
from progcache.model.request import BuildRequest

KERNEL_NAMES, BUILD_OPTIONS, BUILD_LOG = 0x1168, 0x1182, 0x1183

# We ask about two programs at most: the one from source, and the latest from binaries.
FROM_SOURCE = 0


class CompileError(Exception):
    """The program learns the rest from the driver."""


class LayerCompiler:
    """A program's handle is its number among the build's."""

    def __init__(self, channel: Channel, executable: bool, directory: str) -> None:
        self._channel = channel
        self._executable = executable
        self._directory = directory
        self._loads = 0
        self._inputs_compiled = 0  # these have numbers of their own, from 0
        self._replaced = b""
        self.compiled_with: bytes | None = None

    def compile(self, options: bytes) -> int:
        self.compiled_with = options
        reply = Reader(self._channel.order(messages.COMPILE, text(options) + self._replaced))
        if reply.number():
            raise CompileError
        if os.fsdecode(reply.sized()) != self._directory:  # the key may name other headers
            raise Error("another thread changed the working directory during the build")
        return FROM_SOURCE

    def compile_input(
        self, request: BuildRequest, options: bytes, inputs: Sequence[int]
    ) -> int | None:
        constants = b"".join(
            numbers(id_ - (id_ >> 31 << 32)) + sized(value) for id_, value in request.constants
        )
        headers = b"".join(text(os.fsencode(name)) + sized(code) for name, code in request.headers)
        order = [numbers(STEPS.index(request.step), KINDS.index(request.kind)), text(options)]
        order += [*map(sized, (request.code, constants, headers)), numbers(*inputs)]
        if Reader(self._channel.order(messages.COMPILE_INPUT, b"".join(order))).number():
            return None
        self._inputs_compiled += 1
        return self._inputs_compiled - 1

    def replace_input(self, place: int, program: int) -> None:
        self._replaced += numbers(place, program)

    def memory_map(self) -> bytes:
        return self._channel.order(messages.MEMORY_MAP)

    def load(self, binaries: Sequence[bytes], options: bytes) -> int | None:
        self._loads += 1
        order = b"".join([numbers(self._executable), text(options), *map(sized, binaries)])
        return None if Reader(self._channel.order(messages.LOAD, order)).number() else self._loads

    def kernel_names(self, program: int) -> bytes | None:
        (found,) = self.ask([question(messages.PROGRAM_INFO, KERNEL_NAMES)], program)
        return found.removesuffix(b"\0") if isinstance(found, bytes) else None

    def options_read_back(self, program: int) -> bytes:
        return self._text(program, question(messages.BUILD_INFO, BUILD_OPTIONS))

    def describe(self, program: int, kernel: bytes, arguments: bool) -> KernelAnswers | None:
        def ask(call: int, queries: Sequence[int]) -> dict[int, Answer]:
            found = self.ask([question(call, query) for query in queries], program, kernel)
            return dict(zip(queries, found, strict=False))

        if not (info := ask(messages.KERNEL_INFO, answers.KERNEL_QUERIES)):
            return None
        count = info[answers.NUM_ARGS]
        size = int.from_bytes(count, sys.byteorder) + 1 if isinstance(count, bytes) else 1
        queries = answers.ARGUMENT_QUERIES if arguments else ()
        questions = [
            question(messages.ARGUMENT_INFO, query, index=index)
            for query in queries
            for index in range(size)
        ]
        found = self.ask(questions, program, kernel) if questions else []
        by_query = {
            query: found[place * size : (place + 1) * size] for place, query in enumerate(queries)
        }
        return KernelAnswers(info, ask(messages.GROUP_INFO, answers.GROUP_QUERIES), by_query)

    def export(self, program: int) -> tuple[bytes, bytes]:
        assert program == FROM_SOURCE
        log = self._text(program, question(messages.BUILD_INFO, BUILD_LOG))
        return self._channel.order(messages.EXPORT), log

    def ask(
        self, questions: Sequence[bytes], program: int = FROM_SOURCE, kernel: bytes = b""
    ) -> list[Answer]:
        """Empty if the kernel cannot be created."""
        assert program in (FROM_SOURCE, self._loads)
        order = b"".join([numbers(program), text(kernel), *questions])
        reply = Reader(self._channel.order(messages.ASK, order))
        return [] if reply.number() else [reply.answer() for _ in questions]

    def _text(self, program: int, asked: bytes) -> bytes:
        (found,) = self.ask([asked], program)
        return found.removesuffix(b"\0") if isinstance(found, bytes) else b""
