"""From a source build to an entry that is known to load, and to behave the same."""

from __future__ import annotations

import pyopencl as cl

from progcache import limits
from progcache.drivers import capi, facts, programs
from progcache.drivers.programs import Built, Order
from progcache.drivers.target import target_of
from progcache.entry import Entry
from progcache.errors import Uncacheable
from progcache.outcomes import Reason


def is_free(order: Order) -> bool:
    """Whether the user's own process can take the binary without a wait.

    With several devices, drivers disagree on which binary is whose. The worker never has to
    guess: it builds for one device at a time.
    """
    devices = order.context.devices
    if len(devices) != 1 or order.devices != (devices[0],):
        return False
    return target_of(devices[0]).driver.binary_is_free or not order.request.executable


def wants_machine_code(order: Order, device: cl.Device) -> bool:
    return order.request.executable and target_of(device).driver.makes_machine_code


def entry_of(built: Built, key: str, with_machine_code: bool = False) -> Entry:
    """For a program of one device. Raises Uncacheable if its binary cannot be served."""
    order, raw = built.order, built.raw
    (device,) = order.devices
    names = facts.kernel_names(raw) if order.request.executable else b""
    fresh = facts.describe(raw, device, names)
    log = facts.build_log(raw, device)
    binary = capi.only_binary(raw.int_ptr)
    if not binary:
        raise Uncacheable(Reason.NO_BINARY)
    if len(binary) > limits.BINARY_BYTES:
        raise Uncacheable(Reason.TOO_LARGE, "its binary is larger than 256 MiB")
    entry = Entry("", names, log, fresh.encode(), binary, b"", built.compile_seconds)

    def objection(candidate: bytes) -> Reason | None:
        loaded = programs.load(order, {device: entry}, [candidate])
        if loaded is None:
            return Reason.KEEPS_REFUSING
        same = facts.describe(loaded, device, names).binding == fresh.binding
        return None if same else Reason.UNRESTORABLE

    if reason := objection(binary):
        raise Uncacheable(reason)
    if with_machine_code and wants_machine_code(order, device):
        code = target_of(device).driver.machine_code(device, binary, _all_options(built))
        if code and not objection(code):
            entry = entry._replace(machine_code=code)
    return entry.sealed(key)


def _all_options(built: Built) -> bytes:
    request = built.order.request
    return b" ".join(each.options for each in (request, *request.inputs))
