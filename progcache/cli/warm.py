"""`warm`: builds remembered and registered programs for the devices that are here."""

from __future__ import annotations

import importlib
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from progcache import limits, settings
from progcache.api import requests
from progcache.api.registry import Registry
from progcache.bundles.bundle import Bundle
from progcache.cli import output
from progcache.cli.common import local_store, seconds_in
from progcache.cli.terminal import FAILED, INTERRUPTED, OK
from progcache.cli.wait import progress_bar
from progcache.core.faults import Faults
from progcache.core.keeping import recipe_of
from progcache.core.launch import Launcher
from progcache.core.log import Log
from progcache.errors import BadValue, Error
from progcache.opencl import devices
from progcache.remote.urls import destination_of
from progcache.store.upkeep import Upkeep
from progcache.values import reasons
from progcache.values.request import is_excluded
from progcache.values.text import duration
from progcache.worker import plan
from progcache.worker.builder import run_all
from progcache.worker.jobs import Job

if TYPE_CHECKING:
    import pyopencl as cl

# For these reasons a recipe is skipped rather than failed: what it needs has changed or is gone.
_OUTDATED = (reasons.HEADERS_VANISHED, reasons.INPUT_CHANGED, reasons.DEVICE_MISSING)


def warm(arguments: Namespace) -> int:
    jobs = (
        min(os.cpu_count() or 1, limits.PARALLEL_BUILDS)
        if arguments.jobs is None
        else arguments.jobs
    )
    if jobs < 1:
        raise BadValue(f"--jobs={jobs} must be 1 or more")
    limit = seconds_in(arguments.timeout)
    chosen, store = settings.load(), local_store(repair=True)
    registry = _registry(arguments.registry) if arguments.registry else Registry()
    start = time.monotonic()
    bundles = [Bundle(path, chosen.trusted_keys) for path in chosen.bundles]
    planned = plan.plan(store, bundles, arguments.pattern, destination_of(chosen))
    planned += _registered(registry, arguments.pattern, destination_of(chosen))
    planned = [each for each in planned if not is_excluded(chosen.exclude, each.label)]
    if not planned and not devices.all_devices():
        raise Error("no OpenCL driver found; `progcache doctor` says how to get one")
    Upkeep(store).try_writing()

    done: dict[str | None, str] = {}
    failed: list[dict[str, str]] = []
    skipped: list[dict[str, str]] = []
    interrupted = False
    results = run_all(store, [each.job for each in planned], jobs, limit)
    try:
        with progress_bar("Building") as show, closing(results):
            show(0, len(planned))
            for count, (index, result) in enumerate(results, 1):
                show(count, len(planned))
                each = planned[index]
                if result.status == "failed":
                    why = {"reason": result.reason, "detail": result.detail}
                    into = skipped if reasons.BY_NAME[result.reason] in _OUTDATED else failed
                    into.append({"program": each.label, "device": each.device} | why)
                elif done.get(result.key) not in ("stored", "fetched"):
                    done[result.key] = result.status
    except KeyboardInterrupt:
        interrupted = True
    if chosen.remote and not interrupted:
        with Faults(chosen.strict, Log(chosen)).guard():
            Launcher(store).flush(set(filter(None, done)), None)

    counts = {name: list(done.values()).count(name) for name in ("stored", "fetched", "present")}
    stored, fetched, present = counts.values()
    seconds = time.monotonic() - start
    if arguments.json:
        rest = {"failed": failed, "skipped": skipped, "interrupted": interrupted}
        output.as_json(counts | rest | {"seconds": seconds})
    else:
        for verdict, programs in (("skipped", skipped), ("failed", failed)):
            for why in programs:
                output.line(verdict + ": {program} on {device}: {detail} ({reason})".format(**why))
        if not planned:
            how = "Recipes come from builds, --registry and `export --recipes`."
            shared = " The shared store holds none." if chosen.remote else ""
            output.line(f"No recipe matches. {how}{shared}")
        figures = [
            f"{stored} stored",
            f"{fetched} fetched" if fetched else "",
            f"{present} already there",
            f"{len(skipped)} skipped" if skipped else "",
            f"{len(failed)} failed",
        ]
        summary = f"{', '.join(filter(None, figures))}, in {duration(seconds)}."
        output.line(f"Interrupted: {summary}" if interrupted else summary)
        if failed or skipped:
            output.line("`progcache purge MODULE/NAME` forgets a program that you do not need.")
    if interrupted:
        return INTERRUPTED
    return FAILED if failed or (skipped and not done) else OK


def _registered(registry: Registry, pattern: str, destination: str) -> Iterator[plan.Planned]:
    def job(context: cl.Context, index: int, label: str, options: str | tuple[str, ...]) -> Job:
        build = requests.for_source(registry, context, label, options, None).build()
        recipe = recipe_of(build, build.devices[0], 0, destination)
        return Job(recipe, device=index, is_asked_for=True)

    if not (variants := list(registry.contents.variants(pattern))):
        return
    for index, device in plan.distinct_devices().items():
        context, name = devices.context_of(device), devices.described(device).identity.description
        for label, options in variants:
            yield plan.Planned(label, name, partial(job, context, index, label, options))


def _registry(path: str) -> Registry:
    module, _, name = path.partition(":")
    if not module or not name:
        raise BadValue(f"--registry={path!r} must look like package.module:name")
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    try:
        found = getattr(importlib.import_module(module), name)
    except Exception as error:  # the user's module may raise anything
        raise BadValue(f"cannot load {path}: {type(error).__name__}: {error}") from None
    if not isinstance(found, Registry):
        raise BadValue(f"{path} is a {type(found).__name__}, not a Registry")
    return found
