"""The explicit door. `core.hit` is what lies behind it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import progcache
from progcache import limits, settings
from progcache.core.faults import Faults
from progcache.core.hit import Flow
from progcache.errors import BadType, Error
from progcache.settings import PathLike, misspellings

if TYPE_CHECKING:
    from concurrent.futures import Future
    from datetime import timedelta

    import pyopencl as cl

    from progcache.api.preload import Warmed
    from progcache.api.registry import Registry
    from progcache.api.source import Options, ProgramSource
    from progcache.opencl.internals import Devices
    from progcache.store.upkeep import Stats
    from progcache.store.write import Store
    from progcache.system.threads import Pool
    from progcache.values.record import Purged

# Like a command, each method imports what only it needs. The hook needs none of that, and a Cache
# may be made before the program is ready to import pyopencl.


class Cache:
    """A store of compiled programs. An argument that is None comes from its PROGCACHE_* setting."""

    def __init__(
        self,
        directory: PathLike | None = None,
        *,
        registry: Registry | None = None,
        max_size: int | str | None = None,
        readonly: bool | None = None,
        strict: bool | None = None,
        bundles: PathLike | Sequence[PathLike] | None = None,
        remote: PathLike | None = None,
    ) -> None:
        if registry is not None and not isinstance(registry, progcache.Registry):
            raise BadType("registry", "a Registry", registry)
        self._settings = chosen = settings.load(
            directory,
            max_size=max_size,
            readonly=readonly,
            strict=strict,
            bundles=bundles,
            remote=remote,
            for_builds=True,
        )
        self._faults = Faults(chosen.strict, chosen.log_level)
        for complaint in misspellings():
            self._faults.warn_once(complaint, complaint)
        self._registry = registry
        self._lock = threading.RLock()
        self._made_flow: Flow | None = None
        self._pools: dict[str, Pool] = {}

    @property
    def registry(self) -> Registry:
        if self._registry is None:
            with self._lock:
                self._registry = progcache.Registry() if self._registry is None else self._registry
        return self._registry

    def build(
        self,
        context: cl.Context,
        source: ProgramSource | str,
        options: Options = None,
        devices: Devices = None,
    ) -> cl.Program:
        """The built program. `source` is a ProgramSource or a "module/name" in the registry."""

        from progcache.api import requests

        compiler = requests.for_source(self.registry, context, source, options, devices)
        return requests.obtain(self, compiler)

    def submit(
        self,
        context: cl.Context,
        source: ProgramSource | str,
        options: Options = None,
        devices: Devices = None,
    ) -> Future[cl.Program]:
        """`build` on another thread. Bad arguments raise here, the compiler's errors there."""

        from progcache.api import requests

        compiler = requests.for_source(self.registry, context, source, options, devices)
        threads = min(os.cpu_count() or 1, limits.PARALLEL_BUILDS)
        return self._pool("submit", threads).submit(partial(requests.obtain, self, compiler))

    def compile(
        self,
        context: cl.Context,
        source: ProgramSource | str,
        options: Options = None,
        devices: Devices = None,
        *,
        headers: Mapping[str, str | bytes] | None = None,
    ) -> cl.Program:
        """A compiled object for `link`. `headers` are embedded: a text for each name."""

        from progcache.api import requests

        return requests.obtain(
            self,
            requests.for_source(
                self.registry, context, source, options, devices, "compile", headers
            ),
        )

    def link(
        self,
        context: cl.Context,
        programs: Sequence[cl.Program],
        options: Options = None,
        devices: Devices = None,
    ) -> cl.Program:
        """An executable, or with -create-library a library, from objects and libraries."""

        from progcache.api import requests

        return requests.obtain(self, requests.for_link(context, programs, options, devices))

    def kernels(
        self,
        context: cl.Context,
        source: ProgramSource | str,
        options: Options = None,
        devices: Devices = None,
    ) -> dict[str, cl.Kernel]:
        """All of a program's kernels by name, ready to call with plain Python numbers."""

        from progcache.api import requests

        return requests.obtain_kernels(self, context, source, options, devices)

    def warm(self, context: cl.Context, pattern: str = "*") -> Future[Warmed]:
        """Readies, in the background, the registered and remembered programs that match."""
        from progcache.api import preload

        _check_pattern(pattern)
        return preload.begin(self, context, pattern, self._pool("warm", 1))

    def flush(self, timeout: float | None = None) -> bool:
        """Waits until all that this cache built is stored or given up; False if time runs out."""
        if not isinstance(timeout, int | float | None):
            raise BadType("timeout", "a number of seconds or None", timeout)
        start = time.monotonic()

        def left() -> float | None:
            return None if timeout is None else timeout - (time.monotonic() - start)

        if not all(pool.wait(left()) for pool in list(self._pools.values())):
            return False
        return self._made_flow is None or self._made_flow.flush(left())

    def stats(self) -> Stats:
        """The fields of `progcache stats --json`, as attributes."""
        from progcache.store.upkeep import Upkeep

        return Upkeep(self._caught_up(self._flow.misses.store)).stats()

    def purge(
        self,
        pattern: str = "*",
        *,
        older_than: float | str | timedelta | None = None,
        stale: bool = False,
        dry_run: bool = False,
    ) -> Purged:
        """Removes the entries that meet every condition given."""
        from progcache.store.upkeep import Upkeep
        from progcache.store.write import Store

        _check_pattern(pattern)
        age = None if older_than is None else settings.parse_duration(older_than, "older_than")
        drivers_here = None
        if stale:
            from progcache.opencl.devices import all_devices, described

            here = [described(device).identity for device in all_devices()]
            drivers_here = {identity.driver: identity.fields["platform"] for identity in here}
            if not drivers_here:
                raise Error("no OpenCL driver found, so it cannot be told which entries are stale")
        # Builds give up on a busy store, but a purge must not.
        with closing(Store(self._settings, patient=True)) as store:
            return Upkeep(self._caught_up(store)).purge(pattern, age, drivers_here, dry_run)

    def close(self) -> None:
        """Cancels queued builds and lets go of ready programs and files. Later use reopens them."""
        with self._lock:
            pools, self._pools = self._pools, {}
        for pool in pools.values():
            pool.close()
        if self._made_flow:
            self._made_flow.close()

    def __enter__(self) -> Cache:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<progcache.Cache in {self._flow.reader.directory}>"

    @property
    def _flow(self) -> Flow:
        if self._made_flow is None:
            flow = Flow(self._settings, self._faults)
            with self._lock:
                self._made_flow = self._made_flow or flow
        return self._made_flow

    def _caught_up(self, store: Store) -> Store:
        with self._faults.guard(quiet=True):
            store.catch_up()
        return store

    def _pool(self, purpose: str, size: int) -> Pool:

        from progcache.system.threads import Pool

        with self._lock:
            if purpose not in self._pools:
                self._pools[purpose] = Pool(size, awaited_at_exit=True)
            return self._pools[purpose]


_default: list[Cache] = []


def default_cache() -> Cache:
    """The cache that the PROGCACHE_* settings describe, made on first use."""
    if not _default:
        _default.append(Cache())
    return _default[0]


def build(
    context: cl.Context,
    source: ProgramSource | str,
    options: Options = None,
    devices: Devices = None,
) -> cl.Program:
    """`Cache.build` on the default cache."""
    return default_cache().build(context, source, options, devices)


def _check_pattern(pattern: object) -> None:
    if not isinstance(pattern, str):
        raise BadType("pattern", "a glob over module/name", pattern)
