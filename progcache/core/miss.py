"""All that happens once a build has found no entry: waiting, fetching, compiling and storing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, Generic

from progcache import limits
from progcache.bundles.bundle import Bundle
from progcache.core import compilation, diagnosis
from progcache.core.build import Build, Compiler, Keys, P, Result
from progcache.core.compilation import Compilation, replace_loaded_inputs
from progcache.core.faults import Faults
from progcache.core.keeping import Keeper, is_urgent, own_key, recipe_of, usable_record
from progcache.core.late import Late, held_programs
from progcache.core.launch import Launcher
from progcache.core.lookup import Fetch, Lookup
from progcache.key import Key
from progcache.key.device import Device
from progcache.settings import Settings
from progcache.store import history, repair
from progcache.store.queue import Tasks
from progcache.store.read import Reader
from progcache.store.write import Store
from progcache.system.files import UNDER_SUDO, descriptors_are_short, is_sudo_users
from progcache.system.locks import FileLock
from progcache.unpatched import os
from progcache.values import reasons
from progcache.values.entry import Entry
from progcache.values.request import BuildRequest, Site
from progcache.values.verdict import Fault, Reason, Uncacheable, Verdict

if TYPE_CHECKING:
    from progcache.remote.client import Client

_INVALIDATIONS = (reasons.DRIVER_CHANGED, reasons.HEADER_CHANGED, reasons.OLD_ENTRY)
_NO_SURPRISE = (reasons.INTERNAL_ERROR, reasons.EXCLUDED)  # warned of already, or asked for
# Misses that are likely to come again in every run.
_RECURRING = (
    *(reasons.HEADERS_VANISHED, reasons.DEVICE_MISSING),
    *(reasons.DEVICE_EXCLUSIVE, reasons.WORKER_FAILED),
)


class MissPath:
    """The part of a cache that compiles and writes. `Flow` creates it on first use."""

    # The hit path calls these functions through this class, so it needs only one late import.
    diagnose_store = staticmethod(repair.diagnose)
    replace_loaded_inputs = staticmethod(compilation.replace_loaded_inputs)
    finish_held_programs = staticmethod(held_programs.finish)

    def __init__(
        self, settings: Settings, faults: Faults, reader: Reader, bundles: list[Bundle], owner: int
    ) -> None:
        self.faults, self.bundles = faults, bundles
        self.store = Store(settings, reader=reader, owner=owner)
        self.launcher = Launcher(self.store)
        self.late = Late(self.store, self.launcher, faults)
        self.client: Client | None = None
        for folder in (self.store.directory, settings.remote or ""):
            if os.path.isabs(folder) and is_sudo_users(folder):
                faults.warn_once(folder, f"{folder} is only read: {UNDER_SUDO}")
        if settings.remote:  # the client's libraries take as long to import as all the rest
            from progcache.remote.client import Client

            self.client = Client(settings, owner)

    def obtain(
        self, lookup: Lookup[P], local: list[Fetch], spare_descriptors: Callable[[], bool]
    ) -> Result[P]:
        with closing(Miss(lookup, self)) as miss:
            if lookup.keys:  # without a sound key the build is a bypass
                miss.wait_for_turn()
                if hit := lookup.search(lookup.keys, local) or miss.ask_the_shared_store():
                    return hit
                miss.diagnose()
                miss.run_ahead()
                miss.prepare_worker()
            if spare_descriptors():
                miss.end_turn()
            return miss.compile_and_keep()

    def twin_of(self, build: Build, compiler: Compiler[P], keys: Sequence[str]) -> P:
        """Builds a hit from source. Raises Uncacheable if a header has changed since."""
        return Compilation.again(build, compiler, keys, self.store.scans).program

    def add_to_history(self, request: BuildRequest, site: Site, result: Result[Any]) -> None:
        verdict = result.verdict
        module, name = request.shown_module, request.shown_name(result.kernels)
        # A bypass also skips pyopencl's own cache, so it may be slower than without progcache.
        slow = verdict.status == "bypass" and result.compile_seconds >= limits.SLOW_BYPASS_SECONDS
        if (slow and verdict.reason not in _NO_SURPRISE) or verdict.reason in _RECURRING:
            self.faults.warn_once(
                verdict.reason,
                f"{module}/{name} is not cached, and took {result.compile_seconds:.1f} s to "
                f"compile: {verdict.detail} ({verdict.reason_name})",
                verdict.reason,
            )
        if not self.store.readonly:
            key = min((key.digest for key in result.keys), default=None)
            with self.store.writing(evict=True) as connection:
                history.add_event(connection, module, name, key, verdict, site)


class Miss(Generic[P]):
    """The steps of one build that found no entry."""

    def __init__(self, lookup: Lookup[P], path: MissPath) -> None:
        self._lookup, self._build, self._guard = lookup, lookup.build, lookup.guard
        self._store, self._client, self._bundles = path.store, path.client, path.bundles
        self._launcher, self._late, self._faults = path.launcher, path.late, path.faults
        self._background = path.store.settings.background
        self._lock: FileLock | None = None
        self._has_queued = False
        self._comparison: Verdict | None = None  # with other entries, made before the compile
        self._signers: dict[str, str | None] = {}  # by key, for entries from the shared store
        self._leases: set[str] = set()  # leases to release, unless an upload is queued

    def wait_for_turn(self) -> None:
        """Takes the program's lock, or waits for the process that holds it to finish compiling.

        A build waits only once. If that compile leaves no binary, the waiters compile in parallel.
        """
        with self._guard:
            keys = self._choose_keys()
            if not self._can_write() or descriptors_are_short():
                return
            progress = (self._store.catalog.progress(key.digest) for key in keys)
            if all(each is None or each.state == "stored" for each in progress):
                self._store.ensure()
                self._lock = lock = self._store.lock(compilation.lock_name(keys))
                if not lock.acquire():
                    self._has_queued = True
                    lock.acquire(limits.LOCK_WAIT_SECONDS, limits.COMPILER_STOPPED_SECONDS)
                    lock.release()
                    self._choose_keys()  # the holder may have had another build of the driver

    def _choose_keys(self) -> Keys:
        """Moves each key that another build of the driver has taken, so as to replace nothing."""
        lookup = self._lookup
        lookup.keys = tuple(map(partial(own_key, self._store), lookup.keys, self._build.devices))
        return lookup.keys

    def ask_the_shared_store(self) -> Result[P] | None:
        if self._client is None:
            return None
        lookup, fetch = self._lookup, partial(self._fetch, self._client)
        missing = self._missing()
        if hit := lookup.search(lookup.keys, [("remote", fetch)]):
            with self._faults.guard():
                if self._can_write():
                    for index in missing:
                        self._keep_fetched(index, lookup.keys[index])
            hit.keys = lookup.keys  # the shared store may have had an entry under its other key
        return hit

    def _fetch(self, client: Client, digest: str) -> Entry | None:
        """If the shared store lacks the entry, this build may take the lease to compile it."""
        will_store = any(digest == key.digest for key in self._lookup.keys)
        volunteer = self._background and self._launcher.can_start and self._can_write()
        if will_store:
            self._leases.add(digest)
        # Waiting for another machine pays only if its compile yields a binary under this key.
        queue_up = will_store and not self._has_queued and compilation.binary_is_free(self._build)
        if found := client.fetch(digest, queue_up, volunteer, self._warn):
            self._signers[digest] = found.signer
            with self._faults.guard(quiet=True):
                client.read_ahead(found.hint, self._store.catalog)
        return found.entry if found else None

    def diagnose(self) -> None:
        with self._guard:
            if self._lookup.refused:
                self._guard.decide(reasons.REFUSED.miss())
            if self._guard.verdict is None:
                key = self._lookup.keys[self._missing()[0]]
                known = diagnosis.by_own_past(key, self._store, self._lookup.outdated)
                self._comparison = None if known else self._compare(None)
                self._guard.verdict = known or self._comparison

    def _compare(self, kernels: bytes | None) -> Verdict:
        key, build = self._lookup.keys[self._missing()[0]], self._build
        return diagnosis.by_versions(key, build, kernels, self._store, self._bundles)

    def _kernels_of(self, compiled: Compilation[P]) -> bytes:
        """Only now can a program without a name get one, and be compared with its namesakes."""
        verdict = self._guard.verdict
        if not self._build.request.caller or (verdict and verdict.reason is reasons.DISABLED):
            return b""
        with self._faults.guard(quiet=True):
            if verdict and verdict == self._comparison:  # no fault has overruled it
                self._guard.verdict = self._compare(compiled.kernels or b"")
            return compiled.kernels or b""
        return b""

    def run_ahead(self) -> None:
        """Starts compiling the programs that come next, which the same change likely outdated."""
        verdict, build = self._guard.verdict, self._build
        if verdict and verdict.reason in _INVALIDATIONS and self._background and build.alone:
            with self._faults.guard(quiet=True):
                key = self._lookup.keys[0]
                if outdated := diagnosis.outdated_with(key, verdict, self._store):
                    library = build.devices[0].steering.library
                    self._launcher.run_ahead(key.identity.digest, library, outdated)

    def prepare_worker(self) -> None:
        """Lets a builder load the driver during this compile, if `run` will wait for its work."""
        build, device = self._build, self._build.devices[0]
        with self._faults.guard(quiet=True):
            is_wanted = device.driver.makes_machine_code and self._background and is_urgent()
            if is_wanted and self._can_write():
                nothing = BuildRequest("", "", "build", "text", b"", b"")
                self._launcher.prepare(recipe_of(build._replace(request=nothing), device, 0, ""))

    def compile_and_keep(self) -> Result[P]:
        compiled = Compilation.of(
            self._build, self._lookup.compiler, self._keys_after_inputs(), self._lookup.scans
        )
        kernels = self._kernels_of(compiled)
        is_sound = bool(compiled.keys) and self._is_sound(compiled, kernels)
        if is_sound:
            with self._guard:
                if self._lookup.refused:  # the source compiled, so the refused binary was at fault
                    self._guard.survive(Fault(reasons.REFUSED))
                if self._can_write():
                    for index in self._missing():
                        self._keep_compiled(compiled, index)
        verdict = self._guard.verdict or reasons.FIRST_SEEN.miss()
        result = Result(compiled.program, verdict, compiled.keys if is_sound else ())
        result.kernels, result.compile_seconds = kernels, compiled.seconds
        return result

    def _keys_after_inputs(self) -> Keys:
        """Gives a link the inputs that it needs. If that fails, the link has no keys."""
        lookup = self._lookup
        with self._guard:
            was_built_here = self._was_built_here if lookup.keys and self._can_write() else None
            replace_loaded_inputs(self._build, lookup.compiler, was_built_here)
            return lookup.keys
        return ()

    def _is_sound(self, compiled: Compilation[P], kernels: bytes) -> bool:
        with self._guard:
            self._build.check_name(kernels)
            compiled.check()
            return True
        return False

    def end_turn(self) -> None:
        with self._faults.guard():
            if self._lock:
                self._lock.release()
        # If the release failed, dropping the lock closes it. A reference cycle may keep `self`.
        self._lock = None

    def close(self) -> None:
        self.end_turn()
        for digest in self._leases:
            with self._faults.guard():
                if self._client:
                    self._client.withdraw(digest)

    def _was_built_here(self, key: Key, device: Device) -> bool:
        """Whether this machine built a link's input. Its hit may have come from a bundle."""
        record = usable_record(self._store, own_key(self._store, key, device), device)
        return record is not None and record.origin == "built"

    def _warn(self, reason: Reason, text: str) -> None:
        if reason is reasons.DAMAGED_ENTRY:
            self._guard.decide(reason.miss(text))
        self._faults.warn_once(reason, text, reason)

    def _keep_fetched(self, index: int, key: Key) -> None:
        keeper = Keeper(self._store, self._build, index, key, self._launcher.destination)
        keeper.upload_to = ""
        entry, fetched, _ = self._lookup.matches[key.first_digest]
        entry = entry if fetched.digest == key.digest else entry.sealed(key.digest)
        signer = self._signers[fetched.digest]
        self._keep(keeper, key, entry, partial(keeper.keep_entry, entry, "fetched", signer))

    def _keep_compiled(self, compiled: Compilation[P], index: int) -> None:
        key, refused = compiled.keys[index], bool(self._lookup.refused)
        keeper = Keeper(self._store, self._build, index, key, self._launcher.destination)
        progress = self._store.catalog.progress(key.digest)
        failures_before = progress.refusals if progress else 0
        keeper.refusals = failures_before + 1 if refused else failures_before
        made: Entry | Reason | None = None
        if refused and keeper.refusals >= limits.REFUSALS:
            made = reasons.KEEPS_REFUSING
        elif compilation.binary_is_free(self._build) and compilation.has_room_to_export(
            self._build, compiled.compiler
        ):
            made = compiled.to_export().export(index)

        if isinstance(made, Reason):
            keeper.refusals = failures_before + 1
            keeper.keep_failure(made, compiled)
            raise Uncacheable(made)
        if made:
            self._keep(keeper, key, made, partial(keeper.keep_entry, made, "built"))
        elif refused or not keeper.usable():  # the worker may have finished while we compiled
            keep = partial(keeper.keep_recipe, compiled, limits.QUIET_SECONDS)
            is_late = compilation.exports_late(self._build, compiled.compiler)
            if is_late:
                self._late.follow_miss(compiled, keeper)
            self._keep(keeper, key, None, keep, is_late)

    def _keep(
        self,
        keeper: Keeper,
        key: Key,
        entry: Entry | None,
        write: Callable[[], None],
        is_late: bool = False,
    ) -> None:
        """Calls `write`, then starts the worker or the uploader for the tasks that were queued."""
        failure = self._try_to(write)
        if failure and failure.status == "miss":  # a damaged store was set aside, so use a new one
            failure = self._try_to(write)
        if failure:
            self._guard.decide(failure)
            return
        if not self._launcher.can_start and (keeper.upload_to or not (entry or is_late)):
            self._faults.warn_once(
                "no worker",
                "this process cannot start the worker, so entries stay unfinished; "
                "run `progcache wait` after the program exits",
            )
        if self._background:
            with self._faults.guard():
                needs_worker = not entry or keeper.lacks_machine_code(entry)
                self._launcher.start(needs_worker, bool(keeper.upload_to))
                if keeper.upload_to:
                    self._leases.discard(key.digest)
                    Tasks(self._store).check_uploads(keeper.upload_to)

    def _try_to(self, write: Callable[[], None]) -> Verdict | None:
        with self._faults.guard() as attempt:
            write()
        return attempt.verdict

    def _missing(self) -> list[int]:
        """Device indexes, one for each distinct key that has no entry."""
        indexes = {key.first_digest: index for index, key in enumerate(self._lookup.keys)}
        return [index for digest, index in indexes.items() if digest not in self._lookup.matches]

    def _can_write(self) -> bool:
        verdict = self._guard.verdict
        return (verdict is None or verdict.status == "miss") and not self._store.readonly
