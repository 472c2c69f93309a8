"""The helper's Compiler, which has the layer make each driver call in the program's process."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence

from progcache.core.build import Finish
from progcache.errors import Error
from progcache.layer import messages
from progcache.layer.messages import KINDS, STEPS, Channel, Fields, numbers, question, sized, text
from progcache.opencl.queries import ProgramQueries
from progcache.values.answers import BUILD_INFO, BUILD_LOG, Answer, Question, text_of
from progcache.values.request import BuildRequest

FROM_SOURCE = 0


class BuildFailed(Exception):
    """The source build failed. The program gets the status and the log from the driver itself."""


class LayerCompiler(ProgramQueries[int]):
    """Names each OpenCL program by a number.

    FROM_SOURCE is the program's own. Those that it loads are 1, 2, ..., of which the layer keeps
    only the latest. Those that `compile_input` makes are -1, -2, ...
    """

    failure: type[Exception] = BuildFailed

    def __init__(self, channel: Channel, executable: bool, directory: str) -> None:
        self._channel = channel
        self._executable = executable
        self._directory = directory
        self._loads = 0
        self._inputs_compiled = 0
        self._replaced = b""
        self.compiled_with: bytes | None = None
        self.has_failed = False
        self.finish: Finish[int] | None = None  # set if the layer is to hold the program

    def compile(self, options: bytes) -> int:
        self.compiled_with = options
        reply = Fields(self._channel.order(messages.COMPILE, text(options) + self._replaced))
        if reply.number():
            self.has_failed = True
            raise BuildFailed
        if os.fsdecode(reply.sized()) != self._directory:  # the key may name other headers
            raise Error("another thread changed the working directory during the build")
        return FROM_SOURCE

    def compile_input(
        self, request: BuildRequest, options: bytes, inputs: Sequence[int]
    ) -> int | None:
        constants = b"".join(struct.pack("I", id_) + sized(data) for id_, data in request.constants)
        headers = b"".join(text(os.fsencode(name)) + sized(code) for name, code in request.headers)
        order = numbers(STEPS.index(request.step), KINDS.index(request.kind)) + text(options)
        order += sized(request.code) + sized(constants) + sized(headers)
        order += numbers(*map(_input_index, inputs))
        if self._order_number(messages.COMPILE_INPUT, order):
            return None
        self._inputs_compiled += 1
        return -self._inputs_compiled

    def replace_input(self, index: int, program: int) -> None:
        self._replaced += numbers(index, _input_index(program))

    def logs(self, devices: int) -> list[bytes]:
        """The log of the program's own build, for each device."""
        questions = [Question(BUILD_INFO, BUILD_LOG, index) for index in range(devices)]
        return [text_of(log) for log in self.ask(FROM_SOURCE, questions)]

    def memory_map(self) -> bytes:
        return self._channel.order(messages.MEMORY_MAP)

    def load(self, binaries: Sequence[bytes], options: bytes) -> int | None:
        self._loads += 1
        order = b"".join([numbers(self._executable), text(options), *map(sized, binaries)])
        return None if self._order_number(messages.LOAD, order) else self._loads

    def binary(self, program: int, quick: bool) -> bytes:
        return self._channel.order(messages.EXPORT, numbers(program, quick))

    def has_quick_export(self) -> bool:
        return bool(self._order_number(messages.FIND_SLOT))

    def has_room(self, size: int) -> bool:
        return bool(self._order_number(messages.HAS_ROOM, numbers(size)))

    def hold(self, program: int, finish: Finish[int]) -> None:
        self.finish = finish

    def ask(self, program: int, questions: Sequence[Question], kernel: bytes = b"") -> list[Answer]:
        assert program <= FROM_SOURCE or program == self._loads
        order = b"".join([numbers(program), text(kernel), *map(question, questions)])
        reply = Fields(self._channel.order(messages.ASK, order))
        return [] if reply.number() else [reply.answer() for _ in questions]

    def _order_number(self, kind: int, body: bytes = b"") -> int:
        return Fields(self._channel.order(kind, body)).number()


def _input_index(program: int) -> int:
    """Where the layer keeps a program that `compile_input` has made."""
    return -program - 1
