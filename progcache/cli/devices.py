"""`devices`: what each device offers, and one word that stands for them all."""

from __future__ import annotations

import inspect
import os
from argparse import Namespace

from progcache.api.device_info import DeviceInfo
from progcache.cli import active, output
from progcache.cli.terminal import OK, write
from progcache.core.faults import Faults
from progcache.errors import Error
from progcache.opencl.devices import all_devices, described
from progcache.store.journal import ScanLists
from progcache.values.entry import digest


@active.its_drivers()
def devices(arguments: Namespace) -> int:
    if arguments.fingerprint:
        word = _fingerprint()
        if arguments.json:
            output.as_json({"fingerprint": word})
        else:
            write(word)
        return OK
    found = [DeviceInfo.of(device) for device in all_devices()]
    if arguments.json:
        output.as_json({"devices": [attributes_of(info) for info in found]})
        return OK
    if not found:
        output.line("No OpenCL driver found; `progcache doctor` says how to get one.")
    for index, info in enumerate(found):
        takes = {"SPIR": info.is_extension_supported("cl_khr_spir"), "SPIR-V": info.il_version}
        memory = (output.size(each or 0) for each in (info.global_mem_size, info.local_mem_size))
        rows = [
            (f"Device {index}", info.name),
            ("Platform", f"{info.identity['platform']}, driver {info.driver_version}"),
            ("Version", f"{info.version}; {info.opencl_c_version}"),
            ("Takes", ", ".join(["OpenCL C", *(form for form in takes if takes[form])])),
            ("Compute units", f"{info.max_compute_units} at {info.max_clock_frequency} MHz"),
            ("Work group", f"up to {info.max_work_group_size} items"),
            ("Memory", "{} global, {} local".format(*memory)),
            ("Built-in kernels", ", ".join(info.built_in_kernels or ()) or "none"),
            ("Identity", described(info.device).identity.digest[:16]),
        ]
        if index:
            output.line()
        output.table(("", ""), rows)
    return OK


def attributes_of(info: DeviceInfo) -> dict[str, object]:
    names = (name for name, member in vars(DeviceInfo).items() if inspect.isdatadescriptor(member))
    return {name: getattr(info, name) for name in names if name != "device" and name[0] != "_"}


def _fingerprint() -> str:
    """Covers all that decides whether an entry serves a device, but not how many there are."""
    parts, nothing_remembered = set(), ScanLists(lambda: os.devnull, 0)
    for device in map(described, all_devices()):
        with Faults().guard(quiet=True):  # a driver whose files are not known has no entries
            device.driver_build.digest(nothing_remembered)
        parts.add(f"{device.identity.digest} {device.driver_build.known_digest}".encode())
    if not parts:
        raise Error("no OpenCL driver found; `progcache doctor` says how to get one")
    return digest(*sorted(parts))[:12]
