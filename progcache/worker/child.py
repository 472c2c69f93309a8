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
from typing import TYPE_CHECKING

from progcache.core import compilation, provenance
from progcache.core.build import Keys, Result
from progcache.core.compilation import Compilation
from progcache.core.faults import Faults
from progcache.key import options
from progcache.model import limits, reasons
from progcache.model.errors import Uncacheable
from progcache.model.recipe import Recipe
from progcache.model.record import Record
from progcache.model.text import readable
from progcache.opencl import capi, devices, nvidia, nvidia_cache
from progcache.opencl.compiler import CompileError, PyopenclCompiler
from progcache.opencl.internals import Raw
from progcache.store import Store
from progcache.worker import launch, recipes
from progcache.worker.builder import Answer, Job

if TYPE_CHECKING:
    import pyopencl as cl

_context_of = cache(devices.context_of)


def main() -> None:
    store, scratch = launch.store_in_arguments(), sys.argv[3]
    nvidia_cache.redirect(scratch)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # drivers print
    # On Windows, loading a library can wait for as long as a thread reads the standard input.
    orders = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read_jobs() -> None:
        for line in orders:
            jobs.put(line)
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)  # the parent is gone; an orderly exit during a compile would crash

    def tell(answer: Answer) -> None:
        print(json.dumps(answer), file=answers, flush=True)

    threading.Thread(target=read_jobs, daemon=True).start()
    while True:
        with Faults().guard(quiet=True) as guard:
            answer = _attempt(store, Job.decode(jobs.get()), tell)
        if guard.problem:
            reason = guard.verdict.reason if guard.verdict and guard.uncacheable else None
            answer = Answer.failure(None, reason or reasons.WORKER_FAILED, guard.problem)
        store.close()  # we end by being killed
        os.chdir(os.path.abspath(os.sep))  # on Windows, nobody could delete the program's folder
        tell(answer)


def _attempt(store: Store, job: Job, tell: Callable[[Answer], None]) -> Answer:
    try:
        os.chdir(job.recipe.directory)
    except OSError:  # that matters only if headers were there, which the key will show
        os.chdir(os.path.abspath(os.sep))
    context = _context_of(_device(job))
    request = recipes.request_here(job.recipe, context)
    compiler = recipes.compiler_of(request, context, partial(_compile_input, store))
    build = compiler.build()
    keys = (key,) = build.keys()
    vanished = len(key.stamps) < job.recipe.headers
    if job.key not in (None, key.digest):
        raise _vanished(job.recipe) if vanished else Uncacheable(reasons.INPUT_CHANGED)
    tell(Answer("started", key.digest))
    build.devices[0].build.digest(store.scans)  # without it there is nothing to store
    # Running ahead, we take the lock that the program waits for, unless it has got there first.
    with store.lock(
        compilation.lock_name(keys) if job.ahead else f"export-{key.digest[:32]}"
    ) as lock:
        if not job.ahead:
            lock.acquire(limits.WARM_SECONDS)
        elif not lock.acquire():
            return Answer("present", key.digest)
        kept = next((each for each in store.catalog.records([key.digest]) if each.is_whole), None)
        if (
            kept
            and kept.entry
            and provenance.outdated(kept.entry, build.devices[0], key, store.scans)
        ):
            kept = None
        elif job.ahead and store.catalog.progress(key.digest):
            return Answer("present", key.digest)
        try:
            return _finish(store, job, compiler, keys, kept)
        except CompileError as error:
            if vanished:
                raise _vanished(job.recipe) from None
            raise Uncacheable(reasons.WORKER_FAILED, _first_error(compiler, error)) from None


def _finish(
    store: Store, job: Job, compiler: PyopenclCompiler, keys: Keys, kept: Record | None
) -> Answer:
    """`kept` is what the store has for the key, if that serves."""
    build, key, destination = compiler.build(), keys[0].digest, job.recipe.destination
    upload_to = "" if job.key else destination  # a pending entry has that task already
    # Our work is no use of the entry, so it must not put off its eviction.
    record = compilation.record_of(build, 0, keys[0], destination)
    record = record._replace(last_used=1.0 if job.key else job.last_used)
    entry = stored = kept.entry if kept else None
    if kept and entry:  # machine code is made from the binary, so it has the same origin
        record = record._replace(origin=kept.origin, signer=kept.signer)
    else:
        record = record._replace(origin="built")
        compiled = Compilation(build, compiler, keys, store.scans)
        compiled.check()
        if job.ahead and not compilation.binary_is_free(build):
            return Answer("present", key)  # in the driver's own cache, which is most of the wait
        if not job.key and not job.ahead:  # a row for a timeout or a crash to be remembered by
            store.put(record, limits.WARM_SECONDS)
        exported = compiled.record(0, destination, export=True)
        if (entry := exported.entry) is None:
            raise Uncacheable(exported.failure or reasons.NO_BINARY)
    if compilation.wants_machine_code(build) and not entry.machine_code:
        request = build.request
        words = b" ".join(each.options for each in (request, *request.inputs))
        codes = nvidia.machine_codes(compiler.devices[0].name, entry.binary, words)
        entry = compilation.with_machine_code(build, compiler, entry, key, codes)
    if entry == stored:
        store.tasks.finish_build(key)
        return Answer("present", key)
    if not job.ahead and not store.catalog.progress(key):
        return Answer("stopped", key)  # purged or evicted meanwhile
    store.put(record._replace(entry=entry), None, upload_to)
    return Answer("stored", key)


def _device(job: Job) -> cl.Device:
    for place, device in enumerate(devices.all_devices()):
        described = devices.described(device)
        same = described.identity.digest == job.recipe.identity
        if same if job.device is None else place == job.device:
            # Our context would keep the user's next program off the GPU.
            if (
                job.unasked
                and described.driver.may_be_exclusive
                and nvidia.is_exclusive(device.name)
            ):
                raise Uncacheable(reasons.DEVICE_EXCLUSIVE)
            return device
    raise Uncacheable(reasons.DEVICE_MISSING)


def _compile_input(store: Store, compiler: PyopenclCompiler) -> Result[Raw]:
    build = compiler.build()
    build.devices[0].build.digest(store.scans)  # which is part of the salt
    compiled = Compilation(build, compiler, build.keys(), store.scans)
    compiled.check()
    return Result(compiled.program, reasons.FIRST_SEEN.miss(), compiled.keys)


def _vanished(recipe: Recipe) -> Uncacheable:
    own = recipe.request.options.replace(recipe.local_options, b"")
    places = [os.path.join(recipe.directory, readable(d)) for d in options.parse(own).directories]
    places.append(recipe.directory)
    gone = [place for place in places if not os.path.isdir(place)] or places
    return Uncacheable(reasons.HEADERS_VANISHED, f"its headers are gone from {', '.join(gone)}")


def _first_error(compiler: PyopenclCompiler, error: Exception) -> str:
    raw = compiler.attempted
    log = b"" if raw is None else capi.build_log(raw.int_ptr, compiler.devices[0].int_ptr)
    errors = [line for line in readable(log).splitlines() if "error" in line]
    return f"it does not compile: {errors[0] if errors else error}"
