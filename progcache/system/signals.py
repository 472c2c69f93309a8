"""Carries an exception from the program's signal handler, such as a time limit, past our code.

Python raises it wherever the main thread happens to be. In our code an `except` would take it for a
fault of the cache, or it would cut a write short. So during a call into progcache each handler
still runs at once, but its exception is held until we wait or return. A plain build holds it
too, because Python runs no handler while the driver compiles.

No `except` of ours takes Ctrl-C's usual KeyboardInterrupt. So it is held only by code that writes.
"""

from __future__ import annotations

import _signal  # gevent and mocks replace the functions of `signal`
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial, wraps
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from progcache.errors import Error
from progcache.system.imports import restore_our_modules
from progcache.unpatched import thread, time

A = ParamSpec("A")
T = TypeVar("T")
Handler = Callable[[int, FrameType | None], object]

_NUMBERS = range(1, _signal.NSIG)
_ACTION_WORDS = 32  # room for a `struct sigaction` on any system
# These raise exceptions from C, where no `raise` shows that the exception is an answer to our call.
_OUR_LIBRARIES = ("pyopencl", "psycopg", "cryptography", "numpy")


class _Interrupted(BaseException):
    """Unwinds our code, past every `except`. The visit then raises the program's exception."""


class _Visit:
    """One call of a thread into progcache."""

    def __init__(self, frame: FrameType) -> None:
        self.frame: FrameType | None = frame
        self.held: BaseException | None = None
        self._relays: list[tuple[int, Handler, Handler]] = []
        self._is_on_main_thread = True  # as far as we know

    def begin(self) -> None:
        for number, handler in zip(_NUMBERS, map(_signal.getsignal, _NUMBERS), strict=True):
            if callable(handler) and handler is not _signal.default_int_handler:
                self.put_relay_before(number, handler)

    def put_relay_before(self, number: int, handler: Handler) -> None:
        if self._is_on_main_thread:
            self._relays.append((number, handler, relay := partial(self._relay, handler)))
            self._is_on_main_thread = _replace_handler(number, relay)

    def end(self) -> None:
        try:
            while self._relays:
                number, handler, relay = self._relays[-1]
                if _signal.getsignal(number) is relay:  # else a handler has chosen another
                    _replace_handler(number, handler)
                self._relays.pop()
        finally:
            self.frame = None
            if self._relays:  # a handler that is back in its place has raised
                self.end()

    @property
    def is_under_way(self) -> bool:
        """Whether the caller runs inside this visit. Under gevent, other code may run meanwhile."""
        return self.frame is not None and self.frame in _stack()

    def _relay(self, handler: Handler, number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            if not self.is_under_way:
                raise
            is_second = self.held is not None
            self.held = error
            if is_second or any(each.f_code is interruptibly.__code__ for each in _stack()):
                raise _Interrupted from None


_of_thread: Any = thread._local()


def _current_visit() -> _Visit | None:
    visit: _Visit | None = getattr(_of_thread, "visit", None)
    return visit if visit and visit.is_under_way else None


def as_guest(function: Callable[A, T]) -> Callable[A, T]:
    """Marks a function through which a program enters progcache."""

    @wraps(function)
    def visiting(*arguments: A.args, **named: A.kwargs) -> T:
        if _current_visit():
            return function(*arguments, **named)
        visit = _of_thread.visit = _Visit(sys._getframe())
        try:
            visit.begin()
            if sys.version_info >= (3, 14):  # there Ctrl-C can leave a lock of a `with` taken
                hold_ctrl_c()
            restore_our_modules()
            return function(*arguments, **named)
        finally:
            visit.end()
            if visit.held:
                _raise_held(visit)

    return visiting


def hold_ctrl_c() -> None:
    """Call this before writing. A hit may end at any point, and need not pay for a relay."""
    handler = _signal.getsignal(_signal.SIGINT)
    if handler is _signal.default_int_handler and (visit := _current_visit()):
        visit.put_relay_before(_signal.SIGINT, handler)


def _raise_held(visit: _Visit) -> None:
    try:
        assert visit.held
        raise visit.held from visit.held.__cause__
    finally:
        visit.held = None


def interruptibly(call: Callable[..., T], *arguments: object) -> T:
    """Makes a call that may take long, and that the program's exception may end at any point."""
    if (visit := _current_visit()) and visit.held:
        raise _Interrupted
    return call(*arguments)


def sleep(seconds: float) -> None:
    interruptibly(time.sleep, seconds)


def is_from_another_thread(error: Exception) -> bool:
    """Whether `PyThreadState_SetAsyncExc` has raised this, as some time limits do.

    Such an exception comes from no `raise`. It has no message, or a class that is new to us.
    """
    if isinstance(error, Error):
        return False
    from opcode import opmap

    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not last or isinstance(error, MemoryError | StopIteration):
        return False
    if last.tb_frame.f_code.co_code[last.tb_lasti :][:1] == bytes([opmap["RAISE_VARARGS"]]):
        return False
    package = type(error).__module__.partition(".")[0]
    return not error.args or package not in (*sys.stdlib_module_names, *_OUR_LIBRARIES)


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _replace_handler(number: int, handler: Handler) -> bool:
    """Changes only Python's handler. Python would also reset what C code has set for the signal."""
    sigaction, new_action = _from_c()
    action = new_action()
    sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    except ValueError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # it is from a handler
            raise
        action = None  # nothing has changed, and the main thread may be changing it
        return False
    finally:
        sigaction(number, action, None)
    return True


@cache
def _from_c() -> tuple[Callable[..., object], Callable[[], Any]]:
    if sys.platform == "win32":  # it has no such settings
        return lambda *_: None, bytes
    import ctypes

    return ctypes.PyDLL(None).sigaction, ctypes.c_uint64 * _ACTION_WORDS
