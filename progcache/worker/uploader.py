"""The uploader: one process for each store and shared store, which sends entries, then exits."""

from __future__ import annotations

import sys
import time
from contextlib import suppress

from progcache import limits, settings
from progcache.core import launch
from progcache.core.faults import Faults
from progcache.core.log import INFO, WARNING, Log
from progcache.remote import hints, upkeep
from progcache.remote.client import Requester
from progcache.remote.tier import Denied, Tier, persistently
from progcache.remote.urls import destination_of, open_tier
from progcache.settings import Settings
from progcache.store.portable import open_signer
from progcache.store.queue import Tasks
from progcache.store.write import Store, upload_kind
from progcache.system.locks import FileLock
from progcache.values.record import Record, in_batches, size_of
from progcache.worker import serve_alone

_RETRIES = limits.UPLOAD_RETRY_SECONDS


def main() -> None:
    """The argument after the store's is the id of the program whose credentials these are."""
    uploader = Uploader(settings.load(), int(sys.argv[2]))
    destination = uploader.destination
    serve_alone(launch.upload_lock(destination), upload_kind(destination), uploader.serve)


class Uploader:
    def __init__(self, chosen: Settings, owner: int) -> None:
        self.destination = destination_of(chosen)
        self._log, self._owner = Log(chosen), owner
        self._url = chosen.remote or ""
        self._requester: Requester | None = None
        self._singly = False

    def serve(self, store: Store, lock: FileLock) -> None:
        failures, changed, before = 0, time.monotonic(), None
        is_first = True  # the first round ignores delays: these credentials may be newer
        while lock.is_in_place and failures < len(_RETRIES):
            waiting = Tasks(store).of_kind(upload_kind(self.destination))
            if waiting != before:
                changed, before = time.monotonic(), waiting
            # Entries that are not ready wait for the worker, which may have been killed.
            longest = limits.PUT_OFF_SECONDS + limits.WORKER_SECONDS + max(_RETRIES)
            if time.monotonic() - changed > (longest if waiting else limits.WORKER_IDLE_SECONDS):
                return
            due = [task.key for task in waiting if task.is_ready and (task.is_due or is_first)]
            due, is_first = due[:1] if self._singly else due, False
            if not (batch := next(in_batches(store.catalog.records(due), size_of), None)):
                time.sleep(limits.POLL_SECONDS)
            elif problem := self._send(store, batch):
                if lock.is_in_place:  # otherwise the tasks belong to the next uploader
                    pause = _RETRIES[failures]
                    Tasks(store).put_off_uploads(self.destination, pause, problem, self._owner)
                self._log.write(WARNING, f"uploader: {problem}")
                failures += 1
                self._singly = True  # smallest first, so an entry that is too large blocks no other
            else:
                Tasks(store).finish_uploads(self.destination, batch)
                failures = 0

    def _send(self, store: Store, batch: list[Record]) -> str | None:
        """Returns what went wrong, or None."""
        size = sum(record.size for record in batch)
        seconds = limits.PATIENT_WAIT_SECONDS + size / limits.REMOTE_BYTES_A_SECOND

        def upload(tier: Tier) -> None:
            with suppress(Denied):  # a reader uploads nothing, and that is no fault
                sent = persistently(lambda: upkeep.upload(tier, batch, signer, new))
                for key, module, name, *_ in (record.label for record in batch):
                    if key in sent:
                        self._log.write(INFO, f"uploader: uploaded {module}/{name}")

        with Faults().guard(quiet=True) as guard:
            signer = open_signer(store.settings)
            new = hints.with_upload(store.catalog, (r.label.key for r in batch), self.destination)
            requester, self._requester = self._requester or Requester(open_tier(self._url)), None
            requester.call(upload, seconds)
            self._requester = requester  # reused only after success: a failure may leave it stuck
        return guard.problem
