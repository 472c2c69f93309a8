"""Tells objects about a fork, so that a child does not use their threads, locks or connections."""

from __future__ import annotations

from weakref import WeakSet

from progcache.unpatched import RLock, os


class ForkAware:
    def __init__(self) -> None:
        with _registering:
            _instances.add(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, in_child: bool) -> None:
        pass


_instances: WeakSet[ForkAware] = WeakSet()
_registering = RLock()
_forking = RLock()  # one fork at a time, or two threads could deadlock in `before_fork`
_prepared: set[ForkAware] = set()


def _before() -> None:
    _forking.acquire()
    _registering.acquire()
    while unprepared := set(_instances) - _prepared:
        # `before_fork` may wait for a thread that first has to register an object, so let it.
        _registering.release()
        try:
            for instance in unprepared:
                instance.before_fork()
                _prepared.add(instance)
        finally:
            _registering.acquire()


def _after(in_child: bool) -> None:
    while _prepared:
        _prepared.pop().after_fork(in_child)
    _registering.release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True)
    )
