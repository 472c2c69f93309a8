"""The builder's child: takes jobs on standard input, and answers each with a line."""

from __future__ import annotations

import json
import os
import queue
import shutil
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from progcache import limits
from progcache.core import compilation
from progcache.core.build import Result
from progcache.core.compilation import Compilation
from progcache.core.faults import Faults
from progcache.core.keeping import Keeper, own_key
from progcache.core.lookup import Lookup
from progcache.drivers import LIBRARY_VARIABLE
from progcache.key import options
from progcache.opencl import devices
from progcache.opencl.compiler import CompileError, PyopenclCompiler
from progcache.opencl.internals import Raw
from progcache.remote.client import Client
from progcache.remote.urls import destination_of
from progcache.store.queue import Tasks
from progcache.store.write import Store
from progcache.system.locks import FileLock
from progcache.values import reasons
from progcache.values.entry import Entry
from progcache.values.recipe import Recipe
from progcache.values.text import readable
from progcache.values.verdict import Reason, Uncacheable
from progcache.worker import nvidia, recipes, store_in_arguments
from progcache.worker.jobs import Ending, Job, Reply

if TYPE_CHECKING:
    import pyopencl as cl

_LONG_AGO = 1.0  # a time of last use, so that finishing an entry does not delay its eviction

_context_of = cache(devices.context_of)


def main() -> None:
    store, scratch = store_in_arguments(), sys.argv[2]
    if sys.platform != "win32":
        os.setpgid(0, 0)  # Ctrl-C is for the parent
    nvidia.redirect_cache(scratch)
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # drivers print to stdout, which would corrupt the replies
    # On Windows, loading a library can wait for as long as a thread reads the standard input.
    orders = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read_jobs() -> None:
        for line in orders:
            jobs.put(line)
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)  # the parent is gone; an orderly exit during a compile would crash

    def tell(reply: Reply) -> None:
        print(json.dumps(reply), file=replies, flush=True)

    if library := recipes.installed(os.getenv(LIBRARY_VARIABLE, "")):
        # Written first, because `read_jobs` may begin to remove the folder at once.
        Path(scratch, "driver.icd").write_bytes(os.fsencode(library) + b"\n")
    threading.Thread(target=read_jobs, daemon=True).start()
    if library:
        devices.load_drivers_from(scratch)
    while True:
        with Faults().guard(quiet=True) as guard:
            reply = _attempt(store, Job.decode(jobs.get()), tell)
        if guard.problem:
            reason = guard.verdict.reason if guard.verdict and guard.uncacheable else None
            reply = Reply.failure(None, reason or reasons.WORKER_FAILED, guard.problem)
        store.close()  # after each job, because this process ends by being killed
        os.chdir(os.path.abspath(os.sep))  # Windows cannot delete a process's working directory
        tell(reply)


def _attempt(store: Store, job: Job, tell: Callable[[Reply], None]) -> Reply:
    try:
        os.chdir(job.recipe.directory)
    except OSError:  # the folder matters only for its headers, and the key shows if they are gone
        os.chdir(os.path.abspath(os.sep))
    if job.only_prepares:
        _context_of(_device(job))
        return Reply("present")
    work = _Work(store, job, _device(job))
    lacks_headers = len(work.key.stamps) < job.recipe.headers
    if job.key and job.key != work.key.digest:
        raise _vanished(job.recipe) if lacks_headers else Uncacheable(reasons.INPUT_CHANGED)
    tell(Reply("started", work.key.digest))
    try:
        return Reply(work.run(), work.key.digest)
    except CompileError as error:
        if lacks_headers:
            raise _vanished(job.recipe) from None
        raise Uncacheable(reasons.WORKER_FAILED, _first_error(work.compiler, error)) from None


class _Work:
    """A job, made ready to build on one device."""

    def __init__(self, store: Store, job: Job, device: cl.Device) -> None:
        context, recipe = _context_of(device), job.recipe
        # PoCL finds the program's launched code only under the very same options. The program may
        # have had another Python's pyopencl.
        folders = options.parse(recipe.local_options).directories
        keeps_options = job.key and folders and all(map(os.path.isdir, folders))
        request = recipes.request_here(
            recipe, context, recipe.local_options if keeps_options else None
        )
        self.compiler = recipes.compiler_of(request, context, partial(_compile_input, store))
        self.build = self.compiler.build()
        if keeps_options:
            self.build = self.build._replace(local_options=recipe.local_options)
        (described,) = self.build.devices
        if not job.key:
            described.check_is_allowed(store.settings.other_drivers)
        described.driver_build.digest(store.scans)  # raises if no entry could be stored
        if job.key:
            (self.key,) = self.build.keys_like([job.key])
        else:
            self.key = own_key(store, self.build.keys()[0], described)
        self._store, self._job = store, job
        self._keeper = keeper = Keeper(store, self.build, 0, self.key, recipe.destination)
        keeper.in_full, keeper.last_used = recipe.in_full, job.last_used
        if job.key:  # a pending entry has its upload task already
            keeper.upload_to, keeper.last_used = "", _LONG_AGO
        # The worker serves every project that uses the store, and each has its own shared store.
        is_our_project = recipe.destination == destination_of(store.settings)
        self._may_fetch = store.settings.remote and (job.is_asked_for or is_our_project)

    def run(self) -> Ending:
        """Works under the key's lock, so that a program waits for the result."""
        with self._store.lock(compilation.lock_name((self.key,))) as lock:
            if self._job.is_a_guess:
                if not lock.acquire() or self._needs_no_guess():
                    return "present"
            else:
                lock.acquire(limits.WARM_SECONDS)
            return self._complete(lock)

    def _needs_no_guess(self) -> bool:
        progress = self._store.catalog.progress(self.key.digest)
        return bool(progress and (progress.state != "stored" or self._keeper.usable()))

    def _complete(self, lock: FileLock) -> Ending:
        """Stores whatever the entry lacks: a binary, machine code, or both."""
        job, keeper, key = self._job, self._keeper, self.key.digest
        kept = keeper.usable()
        if self._fetch(kept and kept.entry):
            return "fetched"
        if not (entry := kept and kept.entry):
            compiled = self._compile()
            if not compilation.binary_is_free(self.build):
                if job.is_a_guess:  # the driver's own cache now spares the program most of the time
                    return "present"
                lock.release()  # no program may wait for the export, which can take minutes
            if job.is_asked_for and not job.key:  # a pending entry can record a timeout or a crash
                keeper.keep_recipe(compiled, limits.WARM_SECONDS)
            entry = self._export(compiled)
        entry = self._with_machine_code(entry)
        # The program may have stored its own binary meanwhile.
        is_there = (entry == kept.entry) if kept else keeper.has_as_much(entry.binary)
        if is_there:
            Tasks(self._store).finish_build(key)
            return "present"
        if not job.is_a_guess and not self._store.catalog.progress(key):
            return "stopped"  # it was purged or evicted meanwhile
        if kept:  # machine code is made from the binary, so it has the same origin
            keeper.keep_entry(entry, kept.origin, kept.signer, is_final=True)
        else:
            keeper.keep_entry(entry, "built", is_final=True)
        return "stored"

    def _fetch(self, kept: Entry | None) -> bool:
        """Stores the shared store's entry, if that has what ours lacks and the driver takes it."""
        keeper, key = self._keeper, self.key.digest
        if not self._may_fetch or (kept and not keeper.lacks_machine_code(kept)):
            return False
        found = None
        with Faults().guard(quiet=True) as guard:
            found = _client(self._store).fetch(key, False, False, lambda *_: None)
        if found is None or (kept and not found.entry.machine_code):
            return False
        lookup = Lookup(self.build, self.compiler, guard, self._store.scans)
        if not lookup.search((self.key,), [("remote", lambda _: found.entry)]):
            return False
        entry, tasks = self._with_machine_code(found.entry), Tasks(self._store)
        keeper.keep_entry(entry, "fetched", found.signer, is_final=True)
        if entry == found.entry:  # there is nothing to send back
            sent = list(self._store.catalog.records([key]))
            tasks.finish_uploads(destination_of(self._store.settings), sent)
        return True

    def _compile(self) -> Compilation[Raw]:
        compiled = Compilation.of(self.build, self.compiler, (self.key,), self._store.scans)
        compiled.check()
        return compiled

    def _export(self, compiled: Compilation[Raw]) -> Entry:
        if not compilation.has_room_to_export(self.build, self.compiler):
            raise Uncacheable(reasons.WORKER_MEMORY)
        if isinstance(made := compiled.export(0, self._keeper.in_full), Reason):
            raise Uncacheable(made)
        return made

    def _with_machine_code(self, entry: Entry) -> Entry:
        if not self._keeper.lacks_machine_code(entry):
            return entry
        request = self.build.request
        words = b" ".join(each.options for each in (request, *request.inputs))
        codes = nvidia.machine_codes(self.compiler.devices[0].name, entry.binary, words)
        return compilation.with_machine_code(
            self.build, self.compiler, entry, self.key.digest, codes
        )


def _device(job: Job) -> cl.Device:
    everything = devices.all_devices()
    if job.device is not None:
        if job.device < len(everything):
            return everything[job.device]
        raise Uncacheable(reasons.DEVICE_MISSING)
    for device in everything:
        if (described := devices.described(device)).identity.digest == job.recipe.identity:
            # On a GPU in exclusive mode, a context here would lock out the user's next program.
            is_risky = described.driver.may_be_exclusive and not job.is_asked_for
            if is_risky and nvidia.is_exclusive(device.name):
                raise Uncacheable(reasons.DEVICE_EXCLUSIVE)
            return device
    if job.is_asked_for and not job.key and everything:
        return everything[0]  # the recipe's driver has been upgraded
    raise Uncacheable(reasons.DEVICE_MISSING)


@cache
def _client(store: Store) -> Client:
    return Client(store.settings)


def _compile_input(store: Store, compiler: PyopenclCompiler) -> Result[Raw]:
    build = compiler.build()
    build.devices[0].driver_build.digest(store.scans)  # sets `known_digest`, which `salt_of` reads
    compiled = Compilation.of(build, compiler, build.keys(), store.scans)
    compiled.check()
    return Result(compiled.program, reasons.FIRST_SEEN.miss(), compiled.keys)


def _vanished(recipe: Recipe) -> Uncacheable:
    own = recipe.request.options.replace(recipe.local_options, b"")
    places = [os.path.join(recipe.directory, readable(d)) for d in options.parse(own).directories]
    places.append(recipe.directory)
    if closed := [place for place in places if _is_closed(place)]:
        cause = f"its headers are not readable: this user may not enter {', '.join(closed)}"
        return Uncacheable(reasons.HEADERS_VANISHED, cause)
    gone = [place for place in places if not os.path.isdir(place)] or places
    return Uncacheable(reasons.HEADERS_VANISHED, f"its headers are gone from {', '.join(gone)}")


def _is_closed(folder: str) -> bool:
    try:
        os.stat(os.path.join(folder, os.curdir))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _first_error(compiler: PyopenclCompiler, error: Exception) -> str:
    raw = compiler.attempted
    log = b"" if raw is None else compiler.log(raw)
    text = compiler.with_users_files(compiler.devices[0], readable(log))
    errors = [line for line in text.splitlines() if "error" in line]
    return f"it does not compile: {errors[0] if errors else error}"
