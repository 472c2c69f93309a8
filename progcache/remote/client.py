"""How builds use the shared store: they never wait long for it, and never give it up for good.

After a failure, builds skip the shared store for a pause that grows. Time lost to it in the last
minute shortens the next wait. Once that allowance is spent, a build asks but waits only a moment.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from progcache import limits
from progcache.limits import Backoff
from progcache.remote import hints
from progcache.remote.tier import Fetched, Tier
from progcache.remote.urls import open_tier
from progcache.settings import Settings
from progcache.store.catalog import Catalog
from progcache.system import signals
from progcache.system.forks import ForkAware
from progcache.system.processes import is_stopped
from progcache.system.threads import Pool, Task
from progcache.unpatched import Lock, os, time
from progcache.values import reasons
from progcache.values.verdict import Fault, Reason

T = TypeVar("T")
Warn = Callable[[Reason, str], None]


class Client(ForkAware):
    def __init__(self, settings: Settings, owner: int = 0) -> None:
        self.name = "the shared store"
        self._settings, self._owner = settings, owner
        self._pause = Backoff()
        self._lost: list[tuple[float, float]] = []  # each wait's end, and the seconds that it lost
        self._lines: list[Line] = []  # the last is in use; the others got stuck at some time
        self._lock = Lock()
        super().__init__()

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # keep the parent's lines, or collecting them would close its connections
            self._parents, self._lines, self._lock = self._lines, [], Lock()

    def fetch(self, key: str, queue_up: bool, volunteer: bool, warn: Warn) -> Fetched | None:
        """Returns the undamaged entry. With `queue_up`, waits for a machine that is compiling it.

        If the result is None, a `volunteer` may hold the key's lease until an upload or `withdraw`.
        """
        deadline = time.monotonic() + limits.LOCK_WAIT_SECONDS
        pause, longest = limits.LEASE_POLL_SECONDS
        while self._pause.is_over:
            entry, taken = self._ask(lambda line: _look(line, key, queue_up, volunteer, warn))
            if entry or not taken or time.monotonic() > deadline:
                return entry and self._with_signer(key, entry)
            signals.sleep(pause)
            pause = min(pause * 1.3, longest)
        return None

    def read_ahead(self, hint: bytes, local: Catalog) -> None:
        """Returns at once. If the fetch fails, the next request reports the cause."""
        if keys := [key for key in hints.decode(hint) if not local.progress(key)]:
            self._line().send(lambda tier: tier.read_ahead(keys))

    def withdraw(self, key: str) -> None:
        def give_back(line: Line, tier: Tier) -> None:
            if line.leases.pop(key, None):
                tier.renew([key], line.holder, 0.0)

        for line in self._lines:
            may_yet_take_it = line.tier.has_leases and line.is_at_work
            if may_yet_take_it or key in line.leases:
                answer = line.send(partial(give_back, line))
                if key in line.leases and not line.is_stuck:
                    self._await(line, answer)

    def _with_signer(self, key: str, found: Fetched) -> Fetched:
        """Raises Untrusted if keys are trusted and none of them signed the entry."""
        trusted = self._settings.trusted_keys
        # A signing machine checks too: it may sign a fetched entry only if it knows the signer.
        if trusted is None and not self._settings.signing_key:
            return found
        from progcache.store import signing

        signer = signing.check(trusted, self.name, key, found.entry, found.signature)
        return found._replace(signer=signer)

    def _ask(self, request: Callable[[Line], T]) -> T:
        failures = self._pause.failures
        try:
            line = self._line()
            result = self._await(line, line.send(lambda _: request(line)))
        except Exception:
            if self._pause.failures == failures:  # else another thread has counted this fault
                self._pause.fail()
            raise
        self._pause.reset()
        return result

    def _await(self, line: Line, answer: Task[T]) -> T:
        start = time.monotonic()
        self._lost = [each for each in self._lost if each[0] > start - limits.REMOTE_MINUTE_SECONDS]
        left = max(limits.REMOTE_WAIT_SECONDS - sum(seconds for _, seconds in self._lost), 0.0)
        free = 0.0 if self._pause.failures else limits.REMOTE_PROMPT_SECONDS
        patience = min(max(free + left, limits.BRIEF_WAIT_SECONDS), limits.REMOTE_SILENCE_SECONDS)
        try:
            return line.result_of(answer, patience)
        finally:
            lost = min(line.silence_since(start), patience)  # this process may have been stopped
            if answer.done() and not answer.exception():
                lost -= limits.REMOTE_PROMPT_SECONDS
            elif not answer.done():
                answer.add_done_callback(partial(self._note_late_answer, start))
            if lost > 0:
                self._lost.append((time.monotonic(), lost))

    def _note_late_answer(self, asked: float, answer: Future[Any]) -> None:
        if not answer.exception() and time.monotonic() - asked < limits.REMOTE_PROMPT_SECONDS:
            self._pause.reset()

    def _line(self) -> Line:
        with self._lock:
            if not self._lines or self._lines[-1].is_stuck:
                self._lines = [line for line in self._lines if line.is_stuck or line.leases]
                if len(self._lines) >= limits.REMOTE_STUCK_REQUESTS:
                    raise Fault(reasons.REMOTE_DOWN, f"{self.name} still does not answer")
                chosen = self._settings
                tier = open_tier(chosen.remote or "", chosen.readonly or chosen.remote_readonly)
                self._lines = [*self._lines, Line(tier, self._owner)]
                self.name = self._lines[-1].tier.name
            return self._lines[-1]


def _look(
    line: Line, key: str, queue_up: bool, volunteer: bool, warn: Warn
) -> tuple[Fetched | None, bool]:
    """Returns the entry if it is there, and whether another machine holds its lease."""
    tier = line.tier

    def whole() -> Fetched | None:
        found = tier.read(key)
        if found and not found.entry.is_whole(key):
            warn(reasons.DAMAGED_ENTRY, f"an entry in {tier.name} is damaged")
            return None
        return found

    if entry := whole():
        return entry, False
    if hindrance := tier.hindrance():
        warn(reasons.REMOTE_DOWN, f"uploads are waiting: {hindrance}")
    if not queue_up or not tier.has_leases:
        return None, False
    volunteer = volunteer and tier.may_write() and not hindrance
    is_taken = (not tier.claim(key, line.holder)) if volunteer else tier.is_leased(key)
    if is_taken:
        return None, True
    if volunteer:
        line.leases[key] = time.monotonic() + limits.LOCK_WAIT_SECONDS
    return whole(), False  # an upload may have ended the last lease a moment ago


class Line:
    """Runs a tier's requests on another thread, since a silent server can block a call forever."""

    def __init__(self, tier: Tier, owner: int = 0) -> None:
        """`owner` is the id of the process that compiles under the leases, if not this one."""
        self.tier = tier
        self.holder = os.urandom(8).hex()
        self.leases: dict[str, float] = {}  # for each key, the time at which we stop renewing
        self._owner = owner
        self._requests, self._chores = Pool(1), Pool(1)
        self._sending = Lock()
        self._renewed = time.monotonic()
        self._last: Future[Any] | None = None
        self._given_up: Future[Any] | None = None

    @property
    def is_at_work(self) -> bool:
        return self._last is not None and not self._last.done()

    @property
    def is_stuck(self) -> bool:
        """Whether a request that timed out is still running."""
        return self._given_up is not None and not self._given_up.done()

    def call(self, request: Callable[[Tier], T], patience: float) -> T:
        return self.result_of(self.send(request), patience)

    def send(self, request: Callable[[Tier], T]) -> Task[T]:
        with self._sending:
            self._last = answer = self._requests.submit(partial(request, self.tier))
            self._chores.submit(partial(self._tend, answer))
        return answer

    def result_of(self, answer: Task[T], patience: float) -> T:
        """Gives up after `patience` seconds of silence. Waits longer while data keeps arriving."""
        start = time.monotonic()
        longest = max(patience, limits.REMOTE_TRANSFER_SECONDS)
        while not answer.ended.wait(patience - self.silence_since(start)):
            if self.silence_since(start) >= patience or time.monotonic() - start > longest:
                self._given_up = answer
                raise Fault(reasons.REMOTE_DOWN, f"{self.tier.name} did not answer in time")
        return answer.result()

    def silence_since(self, start: float) -> float:
        return time.monotonic() - max(start, self.tier.moved)

    def _tend(self, answer: Task[Any]) -> None:
        """Renews the leases and closes an idle connection, until the next request takes over."""
        answer.ended.wait()
        while True:
            if self.leases and time.monotonic() - self._renewed > limits.LEASE_SECONDS / 4:
                self._renewed = time.monotonic()
                # If this fails the leases lapse, and the next request reports the cause.
                self._requests.submit(self._renew)
            if self._last is not answer:
                return
            time.sleep(limits.REMOTE_IDLE_SECONDS)
            if self._last is answer:
                self._requests.submit(self.tier.close)
                if not self.leases:
                    return

    def _renew(self) -> None:
        leases, held = dict(self.leases), set()
        wanted = [key for key, until in leases.items() if until > time.monotonic()]
        try:
            if wanted and not is_stopped(self._owner):
                held = self.tier.renew(wanted, self.holder, limits.LEASE_SECONDS)
        finally:
            for key in leases.keys() - held:
                self.leases.pop(key, None)
