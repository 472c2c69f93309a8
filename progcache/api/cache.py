"""`Cache` and the default cache. They check the arguments, and leave the work to a `Backend`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import progcache
from progcache import limits, settings
from progcache.api.backend import Backend
from progcache.core.faults import Faults
from progcache.errors import BadType, BadValue
from progcache.settings import parsers
from progcache.settings.parsers import PathLike
from progcache.system.signals import as_guest, interruptibly
from progcache.unpatched import RLock, os, time

if TYPE_CHECKING:
    from concurrent.futures import Future
    from datetime import timedelta

    import pyopencl as cl

    from progcache.api.preload import Warmed
    from progcache.api.registry import Registry
    from progcache.api.source import Options, ProgramSource
    from progcache.bundles.transfer import Exported
    from progcache.opencl.internals import Devices
    from progcache.store.stats import Stats
    from progcache.store.write import Store
    from progcache.values.record import Purged
    from progcache.values.verdict import Counts

# Each method imports what only it needs. The hook needs none of those modules, and a program may
# make a Cache before it is ready to import pyopencl.


@runtime_checkable
class Resource(Protocol):
    """A file of a package, as `importlib.resources.files` gives it. It may be in an archive."""

    def is_file(self) -> bool: ...

    def read_bytes(self) -> bytes: ...


class Cache:
    """Builds OpenCL programs, and keeps their binaries on disk for later runs.

    An argument that is None comes from its setting, and `registry` starts empty.
    Threads may share a Cache.
    """

    @as_guest
    def __init__(
        self,
        directory: PathLike | None = None,
        *,
        registry: Registry | None = None,
        max_size: int | str | None = None,
        readonly: bool | None = None,
        strict: bool | None = None,
        bundles: PathLike | Resource | Sequence[PathLike | Resource] | None = None,
        remote: PathLike | None = None,
    ) -> None:
        if registry is not None and not isinstance(registry, progcache.Registry):
            raise BadType("registry", "a Registry", registry)
        self._unpacked: list[str] = []  # scratch folders, which last as long as these objects
        given = bundles if isinstance(bundles, list | tuple) else [bundles]
        chosen = settings.load(
            directory,
            max_size=max_size,
            readonly=readonly,
            strict=strict,
            bundles=None if bundles is None else [*map(self._on_disk, given)],
            remote=remote,
            for_builds=True,
        )
        self.backend = Backend(chosen)  # for progcache's own use
        self._registry, self._lock = registry, RLock()

    @property
    def registry(self) -> Registry:
        if self._registry is None:
            with self._lock:
                self._registry = progcache.Registry() if self._registry is None else self._registry
        return self._registry

    @as_guest
    def build(
        self,
        context: cl.Context,
        source: ProgramSource | str,
        options: Options = None,
        devices: Devices = None,
    ) -> cl.Program:
        """Returns the built program: loaded if it is stored, otherwise compiled.

        `source` is a ProgramSource, or the "module/name" of one in the registry. `devices` defaults
        to all of the context's devices.
        """
        from progcache.api import requests

        compiler = requests.for_source(self.registry, context, source, options, devices)
        return requests.obtain(self.backend, compiler)

    @as_guest
    def submit(
        self,
        context: cl.Context,
        source: ProgramSource | str,
        options: Options = None,
        devices: Devices = None,
    ) -> Future[cl.Program]:
        """Runs `build` on a thread. Bad arguments raise at once; the Future gets compile errors."""
        from progcache.api import requests

        compiler = requests.for_source(self.registry, context, source, options, devices)
        pool = self.backend.pool("submit", min(os.cpu_count() or 1, limits.PARALLEL_BUILDS))
        return requests.begin(pool, context, partial(requests.obtain, self.backend, compiler))

    @as_guest
    def compile(
        self,
        context: cl.Context,
        source: ProgramSource | str,
        options: Options = None,
        devices: Devices = None,
        *,
        headers: Mapping[str, str | bytes] | None = None,
    ) -> cl.Program:
        """Compiles an object for `link`. `headers` maps each embedded header's name to its text."""
        from progcache.api import requests

        compiler = requests.for_source(
            self.registry, context, source, options, devices, "compile", headers
        )
        return requests.obtain(self.backend, compiler)

    @as_guest
    def link(
        self,
        context: cl.Context,
        programs: Sequence[cl.Program],
        options: Options = None,
        devices: Devices = None,
    ) -> cl.Program:
        """Links objects and libraries into an executable, or a library with -create-library."""
        from progcache.api import requests

        return requests.obtain(self.backend, requests.for_link(context, programs, options, devices))

    @as_guest
    def kernels(
        self,
        context: cl.Context,
        source: ProgramSource | str,
        options: Options = None,
        devices: Devices = None,
    ) -> dict[str, cl.Kernel]:
        """Returns new kernels of the program, by name. They accept plain Python numbers.

        The program is built once for a context, and again when one of its files has changed.
        """
        from progcache.api import kernels

        return kernels.obtain(self.backend, self.registry, context, source, options, devices)

    @as_guest
    def warm(self, context: cl.Context, pattern: str | None = None) -> Future[Warmed]:
        """Loads or compiles programs in the background, so that a later build finds them ready.

        It takes those that match `pattern`, a glob over module/name, from the registry and from
        what earlier runs built on this kind of device. Without a pattern it takes the registry's
        modules, or everything if the registry is empty.
        """
        from progcache.api import preload

        _check_pattern("*" if pattern is None else pattern)
        return preload.begin(self.backend, self.registry, context, pattern)

    @as_guest
    def flush(self, timeout: float | None = None) -> bool:
        """Waits until everything that this cache built is stored or given up.

        Returns False if `timeout` seconds pass, no worker can start, or an upload has to wait.
        """
        if not isinstance(timeout, int | float | None):
            raise BadType("timeout", "a number of seconds or None", timeout)
        start = time.monotonic()

        def left() -> float | None:
            return None if timeout is None else timeout - (time.monotonic() - start)

        if not all(pool.wait(left()) for pool in self.backend.pools()):
            return False
        return self.backend.flow().flush(left())

    def counts(self) -> Counts:
        """Returns this cache's hits, misses and bypasses in this process. It reads no file."""
        return self.backend.flow().tally.counts()

    @as_guest
    def stats(self) -> Stats:
        """Returns the store's counters and size: the fields of `progcache stats --json`."""
        from progcache.store.stats import stats_of

        return stats_of(self._caught_up(self.backend.flow().miss_path.store))

    @as_guest
    def export(self, file: PathLike, pattern: str = "*", *, recipes: bool = False) -> Exported:
        """Writes the matching entries to a bundle, or adds them to one, as `progcache export` does.

        It first waits for those that are pending. With `recipes`, the bundle has their sources too.
        """
        from progcache.bundles import transfer
        from progcache.core.launch import Launcher
        from progcache.store.portable import open_signer
        from progcache.store.write import Store

        _check_pattern(pattern)
        self._check_settings()
        path, signer = parsers.absolute(file, "file"), open_signer(self.backend.settings)
        for pool in self.backend.pools():
            pool.wait(None)
        self.backend.flow().finish_held_programs(everything=True)
        with closing(Store(self.backend.settings, patient=True)) as store:
            keys = {listed.key for listed in store.catalog.queries.listing(pattern)}
            if not keys and pattern != "*":
                self.backend.faults.warn_once(pattern, f"export: nothing matches {pattern}")
            Launcher(store).flush(keys, None, uploads=False)
            return interruptibly(transfer.export, store, path, pattern, recipes, signer)

    @as_guest
    def purge(
        self,
        pattern: str = "*",
        *,
        older_than: float | str | timedelta | None = None,
        stale: bool = False,
        dry_run: bool = False,
    ) -> Purged:
        """Removes the entries that meet every condition given, or with `dry_run` only counts them.

        `older_than` is the time since the last use: seconds, a timedelta or text such as "30d".
        `stale` selects the entries that another version of an installed driver made.
        """
        from progcache.store.upkeep import Upkeep
        from progcache.store.write import Store

        _check_pattern(pattern)
        age = None if older_than is None else parsers.parse_duration(older_than, "older_than")
        # Builds give up on a busy store, but a purge must not.
        with closing(Store(self.backend.settings, patient=True)) as store:
            upkeep, among = Upkeep(self._caught_up(store)), None
            if stale:
                import_module("pyopencl")  # first, since that may install the hook
                from progcache.worker.plan import stale_keys

                among = stale_keys(store.catalog)
            return upkeep.purge(pattern, age, among, dry_run)

    @as_guest
    def close(self) -> None:
        """Cancels queued builds, and releases ready programs and files. The cache stays usable."""
        self.backend.close()

    def __enter__(self) -> Cache:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<progcache.Cache in {self.backend.flow().reader.directory}>"

    def _on_disk(self, bundle: object) -> object:
        """SQLite reads only real files, so a bundle in an archive is copied to a scratch folder."""
        if isinstance(bundle, str | os.PathLike) or not isinstance(bundle, Resource):
            return bundle
        from progcache.system import staging

        with Faults().guard(quiet=True):
            self._unpacked.append(staging.directory_of((("bundle", bundle.read_bytes()),)))
            return os.path.join(self._unpacked[-1], "bundle")
        return str(bundle)  # builds then warn that it cannot be read, and go on

    def _check_settings(self) -> None:
        """After a mistake in config.toml, the store may not be the one that the user meant."""
        if mistakes := self.backend.settings.mistakes:
            raise BadValue(mistakes[0])

    def _caught_up(self, store: Store) -> Store:
        self._check_settings()
        with self.backend.faults.guard(quiet=True):
            store.catch_up()
        return store


_default: list[Cache] = []


def default_cache() -> Cache:
    """Returns the cache that the settings describe. It is made on first use."""
    if not _default:
        _default.append(Cache())
    return _default[0]


def build(
    context: cl.Context,
    source: ProgramSource | str,
    options: Options = None,
    devices: Devices = None,
) -> cl.Program:
    """Builds a program with the default cache. See `Cache.build` for the arguments."""
    return default_cache().build(context, source, options, devices)


def _check_pattern(pattern: object) -> None:
    if not isinstance(pattern, str):
        raise BadType("pattern", "a glob over module/name", pattern)
