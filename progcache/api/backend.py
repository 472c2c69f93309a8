"""What stands behind a `Cache`. The parts of the API and the hook all work on this object."""

from __future__ import annotations

from typing import TYPE_CHECKING

from progcache import settings
from progcache.core.faults import Faults
from progcache.core.flow import Flow
from progcache.core.log import Log
from progcache.unpatched import RLock

if TYPE_CHECKING:
    from progcache.core.ready import Ready
    from progcache.system.threads import Pool


class Backend:
    """Makes each of its parts on first use. A hooked build needs only the flow."""

    def __init__(self, chosen: settings.Settings) -> None:
        self.settings, self.faults = chosen, Faults(chosen.strict, Log(chosen))
        for complaint in settings.new_warnings(chosen):
            self.faults.warn_once(complaint, complaint)
        self._lock = RLock()
        self._flow: Flow | None = None
        self._pools: dict[str, Pool] = {}

    def flow(self) -> Flow:
        if self._flow is None:
            flow = Flow(self.settings, self.faults)
            with self._lock:
                self._flow = self._flow or flow
        return self._flow

    def ready(self) -> Ready:
        if (flow := self.flow()).ready is None:
            from progcache.core.ready import Ready

            with self._lock:
                flow.ready = flow.ready or Ready()
        return flow.ready

    def pool(self, purpose: str, size: int) -> Pool:
        from progcache.system.threads import Pool

        with self._lock:
            if purpose not in self._pools:
                self._pools[purpose] = Pool(size, awaited_at_exit=True)
            return self._pools[purpose]

    def pools(self) -> list[Pool]:
        return list(self._pools.values())

    def close(self) -> None:
        with self._lock:
            pools, self._pools = self._pools, {}
        for pool in pools.values():
            pool.close()
        if self._flow:
            self._flow.close()
