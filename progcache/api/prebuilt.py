"""Programs that are not OpenCL C: vendor binaries, built-in kernels, and checks of SPIR modules."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import pyopencl as cl

from progcache.errors import BadValue
from progcache.opencl import capi, internals
from progcache.opencl.devices import described, query
from progcache.opencl.internals import Raw
from progcache.values.request import in_bitcode

_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")  # LLVM bitcode, bare and wrapped
_TRIPLES = {64: b"spir64", 32: b"spir"}  # "spir64" is tried first, as it contains "spir"
_TRIPLE_WITHIN = 1 << 18  # the target triple comes after the module's types and attributes


def from_binaries(
    label: str,
    context: cl.Context,
    devices: Sequence[cl.Device],
    binaries: Mapping[cl.Device, bytes],
    options: bytes,
) -> Raw:
    if not all(isinstance(device, cl.Device) for device in binaries):
        raise BadValue(f"the binaries of {label} must be keyed by pyopencl.Device")
    if missing := [device.name for device in devices if device not in binaries]:
        raise BadValue(f"{label} has no binary for {', '.join(missing)}")
    statuses = {device: _status(context, device, binaries[device], options) for device in devices}
    if any(statuses.values()):
        raise _refusal(label, context, statuses)
    return internals.raw_class()(context, devices, [binaries[device] for device in devices])


def _status(context: cl.Context, device: cl.Device, binary: bytes, options: bytes) -> int:
    status = capi.binary_status(context, device, binary)
    if not status and described(device).driver.refuses_at_build:
        try:
            raw = internals.raw_class()(context, [device], [binary])
            with capi.past_the_layer():
                internals.build_quietly(raw, options, None)
        except cl.Error as error:
            return error.code if error.code == cl.status_code.INVALID_BINARY else 0
    return status


def _refusal(label: str, context: cl.Context, statuses: Mapping[cl.Device, int]) -> BadValue:
    numbered = {device: f"device {index}, " for index, device in enumerate(context.devices)}
    refusals = [
        f"{numbered.get(device, '')}{device.name} (CL_{internals.status_name(status)})"
        for device, status in statuses.items()
        if status
    ]
    return BadValue(f"the binary of {label} was refused by {' and by '.join(refusals)}")


def builtin_kernels(device: cl.Device) -> list[str]:
    return [name for name in str(query(device, "built_in_kernels") or "").split(";") if name]


def from_builtins(context: cl.Context, devices: Sequence[cl.Device], names: Sequence[str]) -> Raw:
    for device in devices:
        offered = builtin_kernels(device)
        if unknown := [name for name in names if name not in offered]:
            raise BadValue(
                f"{device.name} has no built-in kernel {', '.join(unknown)}; "
                f"it offers {', '.join(offered) or 'none'}"
            )
    # pyopencl would join a list with ":", which drivers refuse.
    return internals.raw_class().create_with_built_in_kernels(context, devices, ";".join(names))


def with_spir_options(options: list[str]) -> list[str]:
    text = " ".join(options)
    language = [] if re.search(r"(?<!\S)-x\s*spir\b", text) else ["-x", "spir"]
    version = [] if "-spir-std=" in text else ["-spir-std=1.2"]
    return [*language, *version, *options]


def check_spir(label: str, module: bytes, devices: Sequence[cl.Device]) -> None:
    """Raises unless the module is SPIR that every device takes. Drivers may crash on any other."""
    for device in devices:
        if "cl_khr_spir" not in device.extensions.split():
            raise BadValue(f"{label} is SPIR, but {device.name} lacks the cl_khr_spir extension")
    if not module.startswith(_MAGICS):
        raise BadValue(f"{label} is not SPIR: it does not begin like LLVM bitcode")
    width = address_bits(module)
    if width is None:
        raise BadValue(f"{label} is LLVM bitcode, but its target is neither spir nor spir64")
    for device in devices:
        if device.address_bits != width:
            raise BadValue(
                f"{label} is {width}-bit SPIR, but {device.name} has "
                f"{device.address_bits}-bit addresses"
            )


def address_bits(module: bytes) -> int | None:
    """Returns 32 or 64 from the module's target triple, or None if the target is not SPIR."""
    found = in_bitcode(module[:_TRIPLE_WITHIN], list(_TRIPLES.values()))
    return next((width for width, is_there in zip(_TRIPLES, found, strict=True) if is_there), None)
