"""`Cache.warm`: loads or compiles, on a thread, the programs that an application will ask for."""

from __future__ import annotations

from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from progcache import limits
from progcache.api import requests, typed_kernels
from progcache.api.backend import Backend
from progcache.api.registry import Registry
from progcache.bundles.records import catalog_of
from progcache.core.build import Result
from progcache.core.log import WARNING
from progcache.errors import Error
from progcache.key import options
from progcache.opencl import patches, programs
from progcache.opencl.callers import Caller, caller
from progcache.opencl.compiler import CompileError, PyopenclCompiler
from progcache.opencl.devices import chosen_among, described
from progcache.opencl.internals import Raw
from progcache.store.catalog import Catalog
from progcache.system.threads import Event
from progcache.unpatched import time
from progcache.values.request import BuildRequest, is_excluded, matches
from progcache.worker import recipes

if TYPE_CHECKING:
    import pyopencl as cl


class Warmed(NamedTuple):
    """What `Cache.warm` did. The lists name a program as "module/name", once for each variant."""

    loaded: list[str]
    compiled: list[str]
    failed: dict[str, Exception]


class _Wanted(NamedTuple):
    label: str
    compiler: Callable[[], PyopenclCompiler | None]  # None if the source has changed or gone
    is_remembered: bool = False


def begin(
    backend: Backend, registry: Registry, context: cl.Context, pattern: str | None
) -> Future[Warmed]:
    chosen_among(context, None)  # a wrong argument raises here, and not on the thread
    asker, pool = caller(), backend.pool("warm", 1)

    def run() -> Warmed:
        return WarmUp(backend, registry, context, asker, pool.stopping).run(pattern)

    return requests.begin(pool, context, run)


class WarmUp:
    def __init__(
        self,
        backend: Backend,
        registry: Registry,
        context: cl.Context,
        asker: Caller,
        stopping: Event,
    ) -> None:
        requests.check_pyopencl()
        self._flow, self._registry, self._ready = backend.flow(), registry, backend.ready()
        self._context, self._asker, self._stopping = context, asker, stopping
        self._warmed = Warmed([], [], {})
        self._seen: set[tuple[str, ...]] = set()

    def run(self, pattern: str | None) -> Warmed:
        """Loads first and compiles afterwards, so that no stored program waits for the compiler."""
        if self._flow.settings.disabled:
            return self._warmed
        patches.apply()
        import_module("progcache.api.kernels")  # or the app's first request would wait for that
        with self._ready.warming():
            modules = self._registry.contents.modules() if pattern is None else ()
            pattern = "*" if pattern is None else pattern
            wanted = [*self._remembered(pattern, modules), *self._registered(pattern)]
            if not wanted and pattern != "*":
                self._flow.faults.warn_once(pattern, f"warm: nothing matches {pattern}")
            wanted = [e for e in wanted if not is_excluded(self._flow.settings.exclude, e.label)]
            for may_compile in (False, True):
                wanted = [each for each in wanted if not self._try(each, may_compile)]
            if self._stopping.is_set():
                self._ready.clear()
        for label, error in self._warmed.failed.items():
            if label in self._registry:  # the others are only remembered from earlier runs
                errors = [line for line in str(error).splitlines() if "error: " in line]
                words = f"{label}: {' '.join((errors[0] if errors else str(error)).split())[:500]}"
                self._flow.faults.log.write(WARNING, f"warm failed for {words}", program=label)
        return self._warmed

    def _try(self, wanted: _Wanted, may_compile: bool) -> bool:
        """Returns False if the program is not stored, and must wait for the round that compiles."""
        # Drivers compile one program at a time, so the app's own builds go first.
        deadline = time.monotonic() + limits.GIVE_WAY_SECONDS
        while self._flow.building_threads and time.monotonic() < deadline:
            time.sleep(limits.FIRST_POLL_SECONDS)
        try:
            compiler = None if self._stopping.is_set() else wanted.compiler()
            return compiler is None or self._prepare(wanted.label, compiler, may_compile)
        except (Error, CompileError) as error:  # reported in `Warmed.failed`
            # A registered source is tried as it is today. Its earlier builds may be outdated.
            if not (wanted.is_remembered and wanted.label in self._registry):
                self._warmed.failed[wanted.label] = error.with_traceback(None)
            return True

    def _prepare(self, label: str, compiler: PyopenclCompiler, may_compile: bool) -> bool:
        compiler.caller = compiler.caller._replace(site=self._asker.site)
        build = compiler.build()
        keys = build.keys()
        digests = tuple(key.digest for key in keys)
        if not may_compile and digests in self._seen:
            return True
        self._seen.add(digests)
        keep = not self._ready.is_full_of_unclaimed  # if not, the program is only stored
        with self._ready.filling(build, keys) as holder:
            if holder is None:
                return True
            result = (
                self._obtain(compiler) if may_compile else self._flow.load(build, compiler, keys)
            )
            if result is None:
                return False
            (self._warmed.loaded if result.entries else self._warmed.compiled).append(label)
            holder.result = result if keep and result.keys else None
            holder.expires = label not in self._registry
            if holder.result and not holder.expires and build.request.executable:
                with self._flow.faults.guard(quiet=True):
                    typed_kernels.prepare_for(result.program)
        return True

    def _obtain(self, compiler: PyopenclCompiler) -> Result[Raw]:
        try:
            return self._flow.preload(compiler.build(), compiler)
        except CompileError as error:
            if compiler.attempted is not None:  # `deliver` raises the error again, with the log
                programs.deliver(programs.Built(compiler, None), None, error)
            raise

    def _registered(self, pattern: str) -> list[_Wanted]:
        compiler = partial(requests.for_source, self._registry, self._context)
        return [
            _Wanted(label, partial(compiler, label, variant, None))
            for label, variant in self._registry.contents.variants(pattern)
        ]

    def _remembered(self, pattern: str, modules: Collection[str]) -> list[_Wanted]:
        """What earlier runs built on this kind of device, in the order in which they needed it.

        If `modules` is not empty, only their programs count.
        """
        flow, kind = self._flow, described(self._context.devices[0]).identity.kind
        found: list[_Wanted] = []
        for catalog in (flow.miss_path.store.catalog, *map(catalog_of, flow.bundles)):
            with flow.faults.guard():
                found += [
                    _Wanted(f"{module}/{name}", partial(self._recalled, catalog, key), True)
                    for key, module, name in catalog.remembered(kind)
                    if matches(pattern, module, name) and (not modules or module in modules)
                ]
        return found[: limits.READY_PROGRAMS][::-1]

    def _recalled(self, catalog: Catalog, key: str) -> PyopenclCompiler | None:
        request = recipes.request_here(catalog.recipe_to_build(key), self._context)
        if request.kind == "text" and request.label in self._registry:
            today = requests.for_source(self._registry, self._context, request.label, None, None)
            if today.request.code != request.code:
                return None
            request = _in_todays_folders(request, today.request)
        elif self._registry.contents.has_lost(request.label):
            return None
        return recipes.compiler_of(request, self._context, self._obtain)


def _in_todays_folders(then: BuildRequest, today: BuildRequest) -> BuildRequest:
    """Keeps the user's options of an earlier build, and takes the registry's -I options from today.

    The app may have moved since. `today` has no options of the user's, and those come first.
    """
    words, ours = then.options.split(b" "), today.options.split(b" ")
    moved = b" ".join(words[: -len(ours)] + ours)
    if options.parse(moved).portable != options.parse(then.options).portable:
        return then
    return then._replace(options=moved, staged=today.staged, parts=today.parts)
