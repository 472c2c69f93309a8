"""Stores PoCL's binaries late: when a program is released, at `flush`, or at exit.

PoCL compiles a kernel at its first launch, and keeps the first binary that a program hands out.
So a miss stores a recipe, and the binary follows once the kernels have run. If that fails in any
way, the recipe is still pending, and the worker builds it. A driver without a row is treated alike.
"""

from __future__ import annotations

import atexit
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from progcache import limits
from progcache.core import pocl
from progcache.core.build import Build, Compiler, Held, Keys, P, Result
from progcache.core.compilation import Compilation, exports_quickly, has_room_to_export
from progcache.core.faults import Faults
from progcache.core.keeping import Keeper
from progcache.core.launch import Launcher
from progcache.store.write import Store
from progcache.system import threads
from progcache.system.forks import ForkAware
from progcache.unpatched import Lock, os
from progcache.values import reasons
from progcache.values.answers import is_quick
from progcache.values.entry import Entry
from progcache.values.record import Origin
from progcache.values.verdict import Reason, Uncacheable


class _Pending(NamedTuple):
    """What we remember of a miss. It has no reference to the program, so that can be released."""

    keys: Keys
    seconds: float
    options: bytes  # as the driver reported them; they change if the user builds the program again
    keeper: Keeper


class Late:
    """The late exports of one cache."""

    def __init__(self, store: Store, launcher: Launcher, faults: Faults) -> None:
        self._store, self._launcher, self._faults = store, launcher, faults
        self._keys: set[str] = set()  # those that this process has compiled

    def follow_miss(self, compiled: Compilation[P], keeper: Keeper) -> None:
        compiler, program = compiled.compiler, compiled.program
        options = compiler.options_read_back(program)
        miss = _Pending(compiled.keys, compiled.seconds, options, keeper)
        self._keys.add(compiled.keys[0].digest)
        held_programs.add(compiler.hold(program, partial(self._finish_miss, miss)))

    def follows(self, hit: Result[P]) -> bool:
        """A process that builds one program many times may launch other kernels each time."""
        return hit.keys[0].digest in self._keys

    def follow_hit(self, build: Build, compiler: Compiler[P], hit: Result[P]) -> None:
        if build.alone and self.follows(hit):
            finish = partial(self._finish_hit, hit.keys[0].digest)
            held_programs.add(compiler.hold(hit.program, finish))

    def in_full(self, build: Build, compiler: Compiler[P], keys: Sequence[str]) -> Result[P] | None:
        """Builds a program again, to be asked for its binary in place of one that has a quick one.

        The user may mean that binary for a PoCL without a compiler. The full binary is stored, so
        that the next run need not do this. Returns None if a header has changed since the build.
        """
        again = None
        with self._faults.guard():
            again = Compilation.again(build, compiler, keys, self._store.scans)
            keeper = self._keeper_of(again)
            # If the hit came from a bundle, the new entry has no signer that could be trusted.
            will_serve = self._store.settings.trusted_keys is None or keeper.usable()
            if build.alone and will_serve and not self._store.readonly:
                binary = compiler.binary(again.program, False)
                self._keep(again.entry_with(binary, 0, False), keeper, "imported")
        return Result(again.program, reasons.FULL_BINARY.miss(), again.keys) if again else None

    def _finish_miss(self, miss: _Pending, build: Build, compiler: Compiler[P], program: P) -> None:
        key, scans = miss.keys[0].digest, self._store.scans
        with self._faults.guard():
            if not self._lacks_code(key, build) or not has_room_to_export(build, compiler):
                return
            was_rebuilt = compiler.options_read_back(program) != miss.options
            # Once a program of IL has given its binary, PoCL builds that in place of the IL.
            may_ask = not was_rebuilt and build.request.kind != "spirv"
            quick = exports_quickly(build, compiler)
            binary = compiler.binary(program, quick) if may_ask else b""
            if not binary or _lacks_launched_code(binary, build):
                with suppress(Uncacheable):
                    program = Compilation.again(build, compiler, [key], scans).program
                    binary = compiler.binary(program, quick)
            if not miss.keeper.has_as_much(binary):
                compiled = Compilation(build, miss.keys, miss.seconds, scans, compiler, program)
                self._keep(compiled.entry_with(binary, 0, quick), miss.keeper, "built")

    def _finish_hit(self, key: str, build: Build, compiler: Compiler[P], program: P) -> None:
        with self._faults.guard():
            if self._lacks_code(key, build) and has_room_to_export(build, compiler):
                again = Compilation.again(build, compiler, [key], self._store.scans)
                keeper, binary = self._keeper_of(again), compiler.binary(again.program, True)
                if not keeper.has_as_much(binary):
                    self._keep(again.entry_with(binary, 0, True), keeper, "imported")

    def _lacks_code(self, key: str, build: Build) -> bool:
        """Whether the store has less than PoCL has now. False if the key was purged or evicted."""
        if entry := self._store.catalog.whole_entry(key):
            return _lacks_launched_code(entry.binary, build)
        return self._store.catalog.progress(key) is not None

    def _keeper_of(self, compiled: Compilation[P]) -> Keeper:
        return Keeper(self._store, compiled.build, 0, compiled.keys[0], self._launcher.destination)

    def _keep(self, entry: Entry | Reason, keeper: Keeper, origin: Origin) -> None:
        """An entry that replaces another takes that one's origin, rather than `origin`.

        PoCL unpacks a hit into its cache, so the new binary may hold the old one's code. For that
        reason a binary that follows a hit counts as imported, though it was compiled here.
        """
        if isinstance(entry, Entry):
            kept, keeper.in_full = keeper.usable(), not is_quick(entry)
            keeper.keep_entry(entry, kept.origin if kept else origin, kept.signer if kept else None)
            if keeper.upload_to and self._store.settings.background:
                self._launcher.start(builds=False, uploads=True)


def _lacks_launched_code(binary: bytes, build: Build) -> bool:
    cache = os.path.join(build.directory, build.devices[0].steering.own_cache)
    return pocl.lacks_launched_code(binary, cache)


class HeldPrograms(ForkAware):
    """The programs of this process whose binaries are still to be taken."""

    def __init__(self) -> None:
        self._parents: list[Held] = []
        self._start_afresh()
        super().__init__()

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # keep the parent's programs: releasing is unsafe without the driver's threads
            self._parents += self._held
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._held: list[Held] = []
        self._finishing = Lock()
        self._is_registered = False

    def add(self, held: Held | None) -> None:
        if held is None:
            return
        self._held.append(held)
        if not self._is_registered:
            self._is_registered = True
            atexit.register(self._finish_at_exit)
            if util := sys.modules.get("multiprocessing.util"):  # its forks do not run `atexit`
                util.Finalize(None, self._finish_at_exit, exitpriority=0)

    def finish(self, everything: bool = False) -> None:
        """Finishes and lets go of the programs that their users have released.

        With `everything` it finishes the others too. They stay held, as more kernels may run.
        """
        if not self._held or not self._finishing.acquire(blocking=everything):
            return
        try:
            for held in list(self._held):
                is_last_time = held.is_released() or len(self._held) > limits.HELD_PROGRAMS
                if is_last_time:
                    self._held.remove(held)
                if is_last_time or everything:
                    held.finish(is_last_time)
        finally:
            self._finishing.release()

    def _finish_at_exit(self) -> None:
        """A launch that has not ended may be compiling, and would hold up the exit."""
        with suppress(KeyboardInterrupt), Faults().guard(quiet=True):
            threads.finish_awaited_pools()  # their builds may add programs
            if (held := list(self._held)) and held[0].are_at_rest(held):
                self.finish(everything=True)


held_programs = HeldPrograms()
