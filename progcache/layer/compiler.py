"""The helper's Compiler, which has the layer make each driver call in the program's process."""

import os
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from progcache.core.build import Finish, Result
from progcache.errors import Error
from progcache.layer import messages
from progcache.layer.messages import (
    KINDS,
    STEPS,
    Channel,
    Fields,
    answer,
    numbers,
    question,
    sized,
    text,
)
from progcache.opencl.queries import ProgramQueries, tidied
from progcache.values.answers import (
    BUILD_INFO,
    BUILD_LOG,
    BUILD_OPTIONS,
    KERNEL_NAMES,
    PROGRAM_INFO,
    Answer,
    Question,
    text_of,
)
from progcache.values.request import BuildRequest

FROM_SOURCE = 0
_NAMES = Question(PROGRAM_INFO, KERNEL_NAMES)


class BuildFailed(Exception):
    """The source build failed. The program gets the status and the log from the driver itself."""


class Offer(NamedTuple):
    ending: bytes  # the body of DONE, if the driver loads the hit and answers as foreseen
    may_leave: bool  # whether the layer may then go on without waiting for DONE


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
        self.latest_load = 0
        self._inputs_compiled = 0
        self._replaced = b""
        self.compiled_with: bytes | None = None
        self.has_failed = False
        self.finish: Finish[int] | None = None  # set if the layer is to hold the program
        self.offer_for: Callable[[Result[int]], Offer] | None = None
        self.foreseen_ending = b""  # of the latest load's offer, if that still holds
        self._foreseen: dict[Question, Answer] = {}  # only while an offer is being made
        self._known: dict[Question, Answer] = {}  # about the latest load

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

    def load(
        self, binaries: Sequence[bytes], options: bytes, hit: Result[int] | None = None
    ) -> int | None:
        self.latest_load += 1
        self._known, self.foreseen_ending = {}, b""
        uncopied = [part for binary in binaries for part in (numbers(len(binary)), binary)]
        self._channel.send(messages.LOAD, numbers(self._executable), text(options), *uncopied)
        try:
            offer = self._send_offer(hit, options) if hit else None
        finally:
            status = Fields(self._channel.receive(messages.REPLY)).number()
        if offer:
            foreseen, found = self._known, _answers_in(self._channel.receive(messages.REPLY))
            self._known = dict(zip(foreseen, found, strict=True))
            surprises = {each for each in foreseen if foreseen[each] != self._known[each]}
            if not status and surprises <= {_NAMES}:  # the ending has the entry's own names
                self.foreseen_ending = offer.ending
                self._channel.layer_has_left = offer.may_leave and not surprises
        return None if status else self.latest_load

    def _send_offer(self, hit: Result[int], options: bytes) -> Offer | None:
        """Foresees the answers about the loaded program. The layer checks each one that is used."""
        if not self.offer_for:
            return None
        reported = tidied(options) if self._executable else b""  # an object is not built
        self._foreseen = {
            _NAMES: hit.kernels + b"\0",
            Question(BUILD_INFO, BUILD_OPTIONS): reported + b"\0",
        }
        try:
            if hit.kernels:  # the lookup will ask for these
                self.kernel_names(self.latest_load)
            offer = self.offer_for(hit)
        finally:
            self._foreseen = {}
        reply = b"".join([numbers(0), *map(answer, self._known.values())])
        checks = sized(_asking(self.latest_load, self._known)) + sized(reply)
        self._channel.send(messages.OFFER, checks + (offer.ending if offer.may_leave else b""))
        return offer

    def binary(self, program: int, quick: bool) -> bytes:
        return self._channel.order(messages.EXPORT, numbers(program, quick))

    def has_quick_export(self) -> bool:
        return bool(self._order_number(messages.FIND_SLOT))

    def has_room(self, size: int) -> bool:
        return bool(self._order_number(messages.HAS_ROOM, numbers(size)))

    def hold(self, program: int, finish: Finish[int]) -> None:
        self.finish = finish

    def ask(self, program: int, questions: Sequence[Question], kernel: bytes = b"") -> list[Answer]:
        assert program <= FROM_SOURCE or program == self.latest_load
        if program > FROM_SOURCE and not kernel:
            if self._foreseen:
                self._known |= {each: self._foreseen[each] for each in questions}
            if all(each in self._known for each in questions):
                return [self._known[each] for each in questions]
        reply = self._channel.order(messages.ASK, _asking(program, questions, kernel))
        return _answers_in(reply)

    def _order_number(self, kind: int, body: bytes = b"") -> int:
        return Fields(self._channel.order(kind, body)).number()


def _asking(program: int, questions: Iterable[Question], kernel: bytes = b"") -> bytes:
    return b"".join([numbers(program), text(kernel), *map(question, questions)])


def _answers_in(reply: bytes) -> list[Answer]:
    fields = Fields(reply)
    return [] if fields.number() else fields.each(Fields.answer)


def _input_index(program: int) -> int:
    """Where the layer keeps a program that `compile_input` has made."""
    return -program - 1
