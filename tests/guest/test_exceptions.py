"""An exception that is not ours reaches the caller, and leaves the cache sound."""

import os
import signal
import sys
import threading
from contextlib import suppress

import pytest

import progcache
from tests.inside import before_each_compile, build, flush, hooked, kernel_of, seen, status

OURS = os.path.dirname(progcache.__file__)
KINDS = ["Exception", "TimeoutError", "ValueError", "KeyboardInterrupt", "SystemExit"]


def raise_on_signal(kind):
    """Makes SIGUSR1 raise the program's own exception, as a task's time limit does."""
    import builtins

    limit = type("TimeLimit", (getattr(builtins, kind),), {})

    def handler(*_):
        raise limit("the task took too long")

    signal.signal(signal.SIGUSR1, handler)
    return limit


def with_signal_at(step, action, number=signal.SIGUSR1):
    """Sends the signal at that step of our code, where Python runs handlers. Returns the count."""
    calls = 0

    def count(frame, event, _):
        nonlocal calls
        is_a_call = event == "call" and frame.f_lasti < 3  # and not the closing of a generator
        if (is_a_call or event == "c_return") and frame.f_code.co_filename.startswith(OURS):
            calls += 1
            if calls == step:
                signal.raise_signal(number)

    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("door", [build, hooked])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.one_case
def test_a_handlers_exception_at_any_point_of_a_miss_or_a_hit(machine, door, kind):
    def app():
        limit, lost = raise_on_signal(kind), []
        handler = signal.getsignal(signal.SIGUSR1)
        door(kernel_of(100))
        of_a_miss = with_signal_at(0, lambda: door(kernel_of(101)))
        of_a_hit = with_signal_at(0, lambda: door(kernel_of(101)))
        for number in range(12):
            for calls in (of_a_miss, of_a_hit):
                step = 1 + calls * number // 13 + KINDS.index(kind)
                try:
                    with_signal_at(step, lambda: door(kernel_of(number)))  # noqa: B023
                    lost.append(step)
                except limit:
                    door(kernel_of(number))
        later = [seen(door(kernel_of(number))) for number in range(12)]
        return lost, later, signal.getsignal(signal.SIGUSR1) is handler

    assert machine.call(app) == ([], [(number, "hit") for number in range(12)], True)
    assert not machine.warnings and machine.stats("bypasses") == (0,)
    assert machine.json("verify")["damaged"] == []


@pytest.mark.parametrize("door", [build, hooked])
@pytest.mark.slow
def test_ctrl_c_at_any_point_of_a_hit_that_opens_the_store_or_of_a_miss(machine, door):
    def app():
        def action(number):
            progcache.default_cache().close()
            return lambda: door(kernel_of(number))

        def is_raised(step, number):
            try:
                calls = with_signal_at(step, action(number), signal.SIGINT)
            except KeyboardInterrupt:
                return status(door(kernel_of(number))).split()[0] in ("hit", "miss")
            return calls < step

        door(kernel_of(1))
        of_a_hit, of_a_miss = (with_signal_at(0, action(number)) for number in (1, 2))
        steps = [(step, 1) for step in range(1, of_a_hit)]
        steps += [(step, 2 + step) for step in range(1, of_a_miss, of_a_miss // 30)]
        lost = [each for each in steps if not is_raised(*each)]
        return lost, len(steps) > 100, signal.getsignal(signal.SIGINT) is signal.default_int_handler

    assert machine.call(app) == ([], True, True)
    assert not machine.warnings and machine.json("verify")["damaged"] == []


@pytest.mark.core
def test_a_timer_that_ends_a_loop_of_builds(major):
    def app():
        limit, ended = raise_on_signal("Exception"), 0
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGUSR1))
        hooked(kernel_of(1))
        flush()
        for round in range(20):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001 * (round + 1))
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    hooked(kernel_of(1))
            except limit:
                ended += 1
        return ended, seen(hooked(kernel_of(1)))

    assert major.call(app) == (20, (1, "hit"))
    assert not major.warnings


@pytest.mark.parametrize("door", [build, hooked])
def test_no_python_code_runs_as_a_program_is_released(machine, door):
    """An exception that a handler raised there could only be printed."""

    def app():
        called = []
        for _ in ("miss", "hit"):
            program = door(kernel_of(1))
            sys.setprofile(lambda frame, event, _: called.append((event, frame.f_code.co_name)))
            del program
            sys.setprofile(None)
        return [name for event, name in called if event == "call"]

    assert machine.call(app) == []


def test_every_handler_is_put_back_wherever_the_signal_comes(machine):
    def app():
        limit = raise_on_signal("Exception")
        signal.signal(signal.SIGUSR2, handler := signal.getsignal(signal.SIGUSR1))
        hooked(kernel_of(1))
        left = []
        for step in range(1, with_signal_at(0, lambda: hooked(kernel_of(1)))):
            with suppress(limit):
                with_signal_at(step, lambda: hooked(kernel_of(1)))
            if {signal.getsignal(signal.SIGUSR1), signal.getsignal(signal.SIGUSR2)} != {handler}:
                left.append(step)
        return left[:1], step > 100

    assert machine.call(app) == ([], True)


def test_a_wait_for_another_compile_ends_at_once(machine):
    def app():
        from progcache import limits

        limits.LOCK_WAIT_SECONDS = 1e6  # so a wait that went on would hang the test
        limit = raise_on_signal("TimeoutError")
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGUSR1))
        is_compiling, may_go_on = threading.Event(), threading.Event()
        before_each_compile(lambda: (is_compiling.set(), may_go_on.wait()))
        (other := threading.Thread(target=build, args=[kernel_of(1)])).start()
        is_compiling.wait()
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            build(kernel_of(1))
        except limit:
            may_go_on.set()
        other.join()
        return seen(build(kernel_of(1)))

    assert machine.call(app) == (1, "hit")


@pytest.mark.parametrize("door", [build, hooked])
def test_an_exception_from_another_thread(machine, door):
    def app():
        import ctypes

        from progcache.store.read import Reader

        class TimeLimit(Exception):
            pass

        def interrupted(reader):
            Reader.signature = usual
            thread = ctypes.c_ulong(threading.get_ident())
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(TimeLimit))
            while True:
                pass

        door(kernel_of(1))
        usual, Reader.signature = Reader.signature, interrupted
        try:
            return seen(door(kernel_of(1)))
        except TimeLimit:
            return "raised", seen(door(kernel_of(1)))

    assert machine.call(app) == ("raised", (1, "hit"))


def test_what_c_code_has_set_for_a_signal_stays(machine):
    def app():
        import ctypes
        import faulthandler

        def action():
            ctypes.CDLL(None).sigaction(signal.SIGUSR1, None, found := (ctypes.c_uint64 * 32)())
            return found[0], found[17] & 0xFFFFFFFF  # the handler and the flags

        raise_on_signal("Exception")
        signal.siginterrupt(signal.SIGUSR1, False)
        faulthandler.register(signal.SIGUSR1, chain=True)
        before = action()
        return seen(hooked(kernel_of(1))), action() == before

    assert machine.call(app) == ((1, "miss first-seen"), True)
