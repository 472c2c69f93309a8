"""How builds use the shared store: they never wait long for it, and never give it up for good."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from progcache import limits
from progcache.remote import hints
from progcache.remote.ahead import Ahead
from progcache.remote.deadline import Allowance
from progcache.remote.tier import Fetched, Tier
from progcache.remote.urls import open_tier
from progcache.settings import Settings
from progcache.store.catalog import Catalog
from progcache.system import signals
from progcache.system.forks import ForkAware
from progcache.system.processes import is_stopped
from progcache.system.threads import Pool, Work
from progcache.unpatched import Lock, os, time
from progcache.values import reasons
from progcache.values.verdict import Fault, Reason

T = TypeVar("T")
Warn = Callable[[Reason, str], None]


class Client(ForkAware):
    def __init__(self, settings: Settings, owner: int = 0) -> None:
        self.name = "the shared store"
        self._settings, self._owner = settings, owner
        self._pause = limits.Backoff()  # after a failure, builds skip the shared store for a while
        self._allowance = Allowance(self._pause)
        self._requesters: list[Requester] = []  # the last is in use; the others once got stuck
        self._lock = Lock()
        super().__init__()

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # keep the parent's requesters, or collecting them would close its connections
            self._parents, self._requesters, self._lock = self._requesters, [], Lock()

    def prepare(self) -> None:
        """Loads the libraries for this kind of store, and makes no request."""
        self._requester()

    def fetch(self, key: str, queue_up: bool, volunteer: bool, warn: Warn) -> Fetched | None:
        """Returns the undamaged entry. With `queue_up`, waits for a machine that is compiling it.

        If the result is None, a `volunteer` may hold the key's lease until an upload or `withdraw`.
        """
        end = time.monotonic() + limits.LOCK_WAIT_SECONDS
        pause, longest = limits.LEASE_POLL_SECONDS
        while self._pause.is_over:
            found, is_taken = self._look(key, queue_up, volunteer, warn)
            if found:
                return self._with_signer(key, found)
            if not is_taken or time.monotonic() > end:
                break
            signals.sleep(pause)
            pause = min(pause * 1.3, longest)
        return None

    def read_ahead(self, hint: bytes, local: Catalog) -> None:
        """Returns at once. If the fetch fails, the next request reports the cause."""
        if keys := [key for key in hints.decode(hint) if not local.progress(key)]:
            requester = self._requester()
            requester.send(partial(requester.ahead.begin, keys))

    def withdraw(self, key: str) -> None:
        for requester in self._requesters:
            if requester.may_hold_lease(key):
                request = requester.send(partial(requester.give_back, key))
                if key in requester.leases and not requester.is_stuck:
                    self._allowance.result_of(request, requester.tier.deadline)

    def _with_signer(self, key: str, found: Fetched) -> Fetched:
        """Raises Untrusted if keys are trusted and none of them signed the entry."""
        trusted = self._settings.trusted_keys
        # A signing machine checks too: it may sign a fetched entry only if it knows the signer.
        if trusted is None and not self._settings.signing_key:
            return found
        from progcache.store import signing

        signer = signing.check(trusted, self.name, key, found.entry, found.signature)
        return found._replace(signer=signer)

    def _look(
        self, key: str, queue_up: bool, volunteer: bool, warn: Warn
    ) -> tuple[Fetched | None, bool]:
        failures = self._pause.failures
        try:
            requester = self._requester()
            request = requester.send(partial(requester.look, key, queue_up, volunteer, warn))
            result = self._allowance.result_of(request, requester.tier.deadline)
        except Exception:
            if self._pause.failures == failures:  # else another thread has counted this fault
                self._pause.fail()
            raise
        self._pause.reset()
        return result

    def _requester(self) -> Requester:
        with self._lock:
            if not self._requesters or self._requesters[-1].is_stuck:
                kept = [each for each in self._requesters if each.is_stuck or each.leases]
                self._requesters = kept
                if len(kept) >= limits.REMOTE_STUCK_REQUESTS:
                    raise Fault(reasons.REMOTE_DOWN, f"{self.name} still does not answer")
                chosen = self._settings
                tier = open_tier(chosen.remote or "", chosen.readonly or chosen.remote_readonly)
                self._requesters, self.name = [*kept, Requester(tier, self._owner)], tier.name
            return self._requesters[-1]


class Requester:
    """Runs a tier's requests on another thread, since a silent server can block a call forever."""

    def __init__(self, tier: Tier, owner: int = 0) -> None:
        """`owner` is the id of the process that compiles under the leases, if not this one."""
        self.tier, self.ahead = tier, Ahead(tier)
        self.leases: dict[str, float] = {}  # for each key, the time at which we stop renewing
        self._owner, self._holder = owner, os.urandom(8).hex()
        self._requests, self._chores = Pool(1), Pool(1)
        self._sending = Lock()
        self._renewed = time.monotonic()
        self._last: Work[Any] | None = None

    @property
    def is_stuck(self) -> bool:
        return self.tier.deadline.is_stuck

    def may_hold_lease(self, key: str) -> bool:
        """A request that has not ended may yet take the lease."""
        is_at_work = self._last is not None and not self._last.done()
        return (is_at_work and self.tier.has_leases) or key in self.leases

    def call(self, work: Callable[[Tier], T], patience: float) -> T:
        return self.tier.deadline.result_of(self.send(partial(work, self.tier)), patience)

    def send(self, work: Callable[[], T]) -> Work[T]:
        with self._sending:
            self._last = request = self._requests.submit(work)
            self._chores.submit(partial(self._tend, request))
        return request

    def _tend(self, request: Work[Any]) -> None:
        """Renews the leases and closes an idle connection, until the next request takes over."""
        request.ended.wait()
        while True:
            if self.leases and time.monotonic() - self._renewed > limits.LEASE_SECONDS / 4:
                self._renewed = time.monotonic()
                # If this fails the leases lapse, and the next request reports the cause.
                self._requests.submit(self._renew)
            if self._last is not request:
                return
            time.sleep(limits.REMOTE_IDLE_SECONDS)
            if self._last is request:
                self._requests.submit(self.tier.close)
                if not self.leases:
                    return

    # The methods below use the tier, so they run only on the thread for requests.

    def look(
        self, key: str, queue_up: bool, volunteer: bool, warn: Warn
    ) -> tuple[Fetched | None, bool]:
        """Returns the entry if it is there, and whether another machine holds its lease."""
        tier = self.tier
        if found := self._whole(key, warn):
            return found, False
        if hindrance := tier.hindrance():
            warn(reasons.REMOTE_DOWN, f"uploads are waiting: {hindrance}")
        if not queue_up or not tier.has_leases:
            return None, False
        if volunteer and tier.may_write() and not hindrance:
            if not tier.claim(key, self._holder):
                return None, True
            self.leases[key] = time.monotonic() + limits.LOCK_WAIT_SECONDS
        elif tier.is_leased(key):
            return None, True
        return self._whole(key, warn), False  # an upload may have ended the last lease just now

    def give_back(self, key: str) -> None:
        if self.leases.pop(key, None):
            self.tier.renew([key], self._holder, 0.0)

    def _whole(self, key: str, warn: Warn) -> Fetched | None:
        if not (found := self.ahead.read(key)):
            return None
        if not found.entry.is_whole(key):
            warn(reasons.DAMAGED_ENTRY, f"an entry in {self.tier.name} is damaged")
            return None
        self.tier.note_use(key, found)
        return found

    def _renew(self) -> None:
        leases, held = dict(self.leases), set()
        wanted = [key for key, until in leases.items() if until > time.monotonic()]
        try:
            if wanted and not is_stopped(self._owner):
                held = self.tier.renew(wanted, self._holder, limits.LEASE_SECONDS)
        finally:
            for key in leases.keys() - held:
                self.leases.pop(key, None)
