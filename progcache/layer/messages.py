"""The messages between the helper and the layer. c/helper/channel.h is the other end.

Each build has a socket of its own. A message is three 32-bit numbers (the protocol, the kind and
the body's size) and a body of numbers and sized strings. The layer sends BEGIN, which describes
the call, and a REPLY to each of these orders:

ASK            put queries to a device, a program or a kernel
LOAD           make a program from binaries
OFFER          check the loaded program, and end the talk if all is as foreseen
COMPILE        make the program's own call, with these options
COMPILE_INPUT  build one more program from source, such as an input of this link
EXPORT         hand over the binary, quick or full
FIND_SLOT      tell whether this PoCL can give a quick binary
HAS_ROOM       tell whether the process may take that much more memory
MEMORY_MAP     hand over /proc/self/maps, which shows the driver's libraries
PRINT          write a line of the log

The helper sends WAIT every second, and ends with DONE, which has the answers to replay.

A hit takes one exchange. The helper sends LOAD and OFFER without waiting in between, and the offer
holds what DONE would. The layer sends its two replies and goes on, and the helper counts the hit.
Only the first build on a device also takes MEMORY_MAP and ASK. A call that is only counted takes no
exchange: the layer sends BEGIN and goes on.
"""

from __future__ import annotations

import _socket as socket  # `socket` would add a tenth to the helper's start
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from progcache import limits
from progcache.values.answers import Answer, Question, Row
from progcache.values.request import Kind, Step

T = TypeVar("T")

PROTOCOL = 0x7063000A
BEGIN, REPLY, WAIT, COMPILE, LOAD, ASK, EXPORT, DONE = range(1, 9)
COMPILE_INPUT, MEMORY_MAP, FIND_SLOT, OFFER, PRINT, HAS_ROOM = range(9, 15)

# In the order of `enum step` and `enum kind` in c/records.h.
STEPS: tuple[Step, ...] = ("build", "compile", "link")
KINDS: tuple[Kind, ...] = ("text", "spirv", "objects")

_HEADER = struct.Struct("III")
_NUMBER = struct.Struct("i")
_ROW = struct.Struct("iiii")
_ANSWER = struct.Struct("ii")


class Broken(BaseException):
    """The program has gone, or a message is invalid. Not an Exception, so no guard catches it."""


def numbers(*values: int) -> bytes:
    return struct.pack(f"{len(values)}i", *values)


def sized(data: bytes) -> bytes:
    return _NUMBER.pack(len(data)) + data


def text(data: bytes) -> bytes:
    return sized(data + b"\0")


def question(asked: Question) -> bytes:
    return numbers(asked.call, asked.device, asked.argument, asked.query)


def answer(value: Answer) -> bytes:
    return _ANSWER.pack(value, 0) if isinstance(value, int) else _ANSWER.pack(0, len(value)) + value


class Fields:
    """Reads the body of a message, one field after another."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def each(self, read: Callable[[Fields], T]) -> list[T]:
        """Calls `read` until no data is left, and returns the results."""
        items = []
        while self._at < len(self._data):
            items.append(read(self))
        return items

    def number(self) -> int:
        number: int = _NUMBER.unpack(self._take(_NUMBER.size))[0]
        return number

    def sized(self) -> bytes:
        return self._take(self.number())

    def answer(self) -> Answer:
        status, value = self.number(), self.sized()
        return status or value

    def _take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._at:
            raise Broken
        self._at += size
        return self._data[self._at - size : self._at]


class Channel:
    """The socket over which the helper and the layer talk about one build."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._sending = threading.Lock()
        self._layer_waits = True
        self.layer_has_left = False  # the program has gone on, and waits for no DONE

    def send(self, kind: int, *body: bytes) -> None:
        if (size := sum(map(len, body))) > limits.LAYER_MESSAGE_BYTES:
            raise Broken
        with self._sending:
            self._layer_waits = False
            try:
                self._socket.sendall(b"".join([_HEADER.pack(PROTOCOL, kind, size), *body]))
            except OSError:
                raise Broken from None

    def receive(self, expected: int) -> bytes:
        protocol, kind, size = _HEADER.unpack(self._read(_HEADER.size))
        if (protocol, kind) != (PROTOCOL, expected) or size > limits.LAYER_MESSAGE_BYTES:
            raise Broken
        body = self._read(size)
        self._layer_waits = True
        return body

    def order(self, kind: int, body: bytes = b"") -> bytes:
        self.send(kind, body)
        return self.receive(REPLY)

    def show_life(self) -> None:
        """Sends WAIT if the layer is waiting. Never blocks: one thread does this for all builds."""
        if self._sending.acquire(blocking=False):
            with suppress(OSError):
                if self._layer_waits:
                    self._socket.send(_HEADER.pack(PROTOCOL, WAIT, 0), socket.MSG_DONTWAIT)
            self._sending.release()

    def close(self) -> None:
        with self._sending:
            self._socket.close()

    def _read(self, size: int) -> bytes:
        data = b""
        with suppress(OSError):
            while len(data) < size and (
                more := self._socket.recv(size - len(data), socket.MSG_WAITALL)
            ):
                data += more
        if len(data) < size:
            raise Broken
        return data


def section(kernel: bytes, rows: Iterable[Row]) -> bytes:
    """Encodes answers for c/answers.c to replay. An empty `kernel` means the program's own."""
    parts = []
    for call, query, device, answers in rows:
        parts.append(_ROW.pack(call, device, query, len(answers)))
        parts += [_NUMBER.pack(argument) + answer(value) for argument, value in answers.items()]
    return text(kernel) + sized(b"".join(parts))
