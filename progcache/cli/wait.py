"""Waiting for the worker and the uploader: `wait`, `run --wait`, and commands that need entries."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from progcache import settings
from progcache.cli.terminal import FAILED, OK, say
from progcache.core.faults import Faults
from progcache.core.launch import Launcher
from progcache.core.log import Log
from progcache.errors import Error
from progcache.store.queue import Tasks
from progcache.store.read import BUILD
from progcache.store.write import Store, upload_kind
from progcache.values import reasons
from progcache.values.text import counted, duration

if TYPE_CHECKING:
    from argparse import Namespace


class Left(NamedTuple):
    """An entry that cannot be used elsewhere yet."""

    key: str
    program: str
    reason: str
    detail: str


def wait(arguments: Namespace) -> int:
    from progcache.cli import common, output

    timeout = None if arguments.timeout is None else common.seconds_in(arguments.timeout)
    start, store = time.monotonic(), common.local_store()
    keys = set(Tasks(store).kinds_by_key())
    left = finish(store, keys, timeout)
    done, seconds = len(keys) - len(left), time.monotonic() - start
    if arguments.json:
        output.as_json({"finished": done, "left": [e._asdict() for e in left], "seconds": seconds})
    elif not keys:
        where = "" if store.exists else f": there is no store in {store.directory}"
        output.line(f"Nothing is pending{where}.")
    else:
        for each in left:
            output.line(f"left: {each.program} ({each.key[:7]}): {each.detail} ({each.reason})")
        output.line(f"{done} finished, {len(left)} left, in {duration(seconds)}.")
    return FAILED if left else OK


def after_run(keys: Mapping[str, set[str]], everything: bool, timeout: float | None) -> None:
    """Waits for the entries of `run`'s program. `keys` has a set for each store's folder.

    `everything` waits for all entries. It is for when some builds could not be reported.
    """
    chosen, start, left = settings.load(for_builds=True), time.monotonic(), []
    for directory in {*keys, ""} if everything else keys:
        with Faults(chosen.strict, Log(chosen)).guard():
            store = Store(chosen, patient=True, directory=directory)
            with_tasks = set(Tasks(store).kinds_by_key())
            seconds = None if timeout is None else timeout - (time.monotonic() - start)
            left += finish(
                store, with_tasks if everything else with_tasks & keys[directory], seconds
            )
    for reason, detail in dict.fromkeys(each[2:] for each in left):
        programs = [each.program for each in left if each[2:] == (reason, detail)]
        which = programs[0] if len(programs) == 1 else counted(len(programs), "program")
        words = f"{which} left unfinished: {detail} ({reason})"
        if chosen.strict and reason in (reasons.WORKER_FAILED.name, reasons.REMOTE_DOWN.name):
            raise Error(words)
        say(words)


def finish(store: Store, keys: set[str], timeout: float | None) -> list[Left]:
    """Waits until the keys' tasks have ended or cannot end. Returns what is left."""
    if not keys:
        return []
    launcher = Launcher(store)
    with Faults().guard(quiet=True) as guard, progress_bar("Finishing") as show:
        launcher.flush(keys, timeout, show=show)
    kinds, left = Tasks(store).kinds_by_key(), []
    upload_problem = Tasks(store).upload_problem(launcher.destination)
    for listed in store.catalog.listing_of(sorted(keys)):
        tasks = kinds.get(listed.key, set())
        if listed.state == "failed":
            reason = reasons.BY_NAME.get(listed.reason or "", reasons.WORKER_FAILED)
            why = reason.name, reason.meaning
        elif not tasks:
            continue
        elif not tasks & {BUILD, upload_kind(launcher.destination)}:
            why = (
                "upload",
                "set PROGCACHE_REMOTE, with the right to write, as for the program that built it",
            )
        elif guard.problem and BUILD not in tasks and upload_problem:
            why = reasons.REMOTE_DOWN.name, upload_problem
        elif guard.problem:
            reason = reasons.WORKER_FAILED if BUILD in tasks else reasons.REMOTE_DOWN
            why = reason.name, guard.problem
        else:
            why = "pending" if BUILD in tasks else "upload", _hindrance(store, timeout)
        left.append(Left(listed.key, listed.label, *why))
    return left


def _hindrance(store: Store, timeout: float | None) -> str:
    if store.readonly:
        return "the store is read-only"
    return "no worker can be started" if timeout is None else "the time to wait has run out"


def finish_pending(store: Store, keys: Collection[str]) -> None:
    with progress_bar("Finishing") as show:
        Launcher(store).flush(keys, None, uploads=False, show=show)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the steps done and their total. Only a terminal shows them."""
    with ExitStack() as stack:
        shown: list[Callable[..., None]] = []

        def show(done: int, total: int) -> None:
            if not shown and sys.stderr and sys.stderr.isatty():
                from rich import progress  # slow to import, and most runs have nothing to wait for
                from rich.console import Console

                columns = progress.BarColumn(), progress.MofNCompleteColumn()
                bar = progress.Progress(
                    *(title, *columns, progress.TimeElapsedColumn()),
                    console=Console(stderr=True),
                    transient=True,
                )
                shown.append(partial(bar.update, bar.add_task(title, total=total)))
                stack.enter_context(bar)
            for update in shown:
                update(completed=done, total=total)

        yield show
