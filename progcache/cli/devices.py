"""`devices`, and the trials that `doctor` runs in other processes, where a crash does no harm."""

from __future__ import annotations

import json
import os
import sys
import warnings
from argparse import Namespace

from progcache import settings
from progcache.api.cache import Cache
from progcache.api.device_info import TRIAL_CODE, DeviceInfo, computes_right
from progcache.api.source import ProgramSource
from progcache.cli import output
from progcache.cli.terminal import OK, write
from progcache.core.faults import Faults
from progcache.errors import Error
from progcache.opencl import internals, programs
from progcache.opencl.devices import all_devices, context_of, described
from progcache.store.journal import ScanLists
from progcache.values.entry import digest


def devices(arguments: Namespace) -> int:
    if arguments.fingerprint:
        word = _fingerprint()
        output.as_json({"fingerprint": word}) if arguments.json else write(word)
        return OK
    found = [DeviceInfo.of(device) for device in all_devices()]
    if arguments.json:
        output.as_json({"devices": [info._as_dict() for info in found]})
        return OK
    if not found:
        output.say("No OpenCL driver found; `progcache doctor` says how to get one.")
    for place, info in enumerate(found):
        takes = {"SPIR": info.is_extension_supported("cl_khr_spir"), "SPIR-V": info.il_version}
        memory = (output.size(each or 0) for each in (info.global_mem_size, info.local_mem_size))
        rows = [
            (f"Device {place}", info.name),
            ("Platform", f"{info.identity['platform']}, driver {info.driver_version}"),
            ("Version", f"{info.version}; {info.opencl_c_version}"),
            ("Takes", ", ".join(["OpenCL C", *filter(takes.get, takes)])),
            ("Compute units", f"{info.max_compute_units} at {info.max_clock_frequency} MHz"),
            ("Work group", f"up to {info.max_work_group_size} items"),
            ("Memory", "{} global, {} local".format(*memory)),
            ("Built-in kernels", ", ".join(info.built_in_kernels or ()) or "none"),
            ("Identity", described(info.device).identity.digest[:16]),
        ]
        if place:
            output.say()
        output.table(("", ""), rows)
    return OK


def _fingerprint() -> str:
    """Covers all that decides whether an entry serves a device, but not how many there are."""
    parts, nothing_remembered = set(), ScanLists(lambda: os.devnull, 0)
    for device in map(described, all_devices()):
        with Faults().guard(quiet=True):  # a driver whose files are not known has no entries
            device.build.digest(nothing_remembered)
        parts.add(f"{device.identity.digest} {device.build.known_digest}".encode())
    if not parts:
        raise Error("no OpenCL driver found; `progcache doctor` says how to get one")
    return digest(*sorted(parts))[:12]


def main() -> None:
    """Given a store's folder and a device's index, tries a build. Otherwise lists the devices."""

    warnings.simplefilter("ignore")
    answer: dict[str, object]
    if len(sys.argv) > 1:
        answer = _try_device(sys.argv[1], int(sys.argv[2]))
    else:
        asked = settings.load().other_drivers
        named = [
            (device.identity.description, device.identity.fields, bool(device.refusal(asked)))
            for device in map(described, all_devices())
        ]
        answer = {"devices": named, "unrecognised": internals.unrecognised()}
    print("\n" + json.dumps(answer))


def _try_device(directory: str, place: int) -> dict[str, object]:
    context = context_of(all_devices()[place])
    with Cache(directory, strict=True) as cache:
        program = cache.build(context, ProgramSource("doctor", "probe", TRIAL_CODE))
        right = computes_right(context, program)
        cache.flush()
    outcome = programs.outcome(program)
    return {"right": right} | (outcome._asdict() if outcome else {})
