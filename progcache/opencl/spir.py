"""SPIR, the LLVM bitcode of `cl_khr_spir`: its options, and whether a device can take it."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyopencl as cl

from progcache.key.modules import in_bitcode
from progcache.model.errors import BadValue

_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")  # bare, and in its wrapper
_TRIPLES = {64: b"spir64", 32: b"spir"}  # the longer first
_TRIPLE_WITHIN = 1 << 18  # it follows the module's types and attributes


def with_spir_options(options: list[str]) -> list[str]:
    text = " ".join(options)
    language = [] if re.search(r"(?<!\S)-x\s*spir\b", text) else ["-x", "spir"]
    version = [] if "-spir-std=" in text else ["-spir-std=1.2"]
    return [*language, *version, *options]


def without_spir_options(options: bytes) -> bytes:
    """For loading the native binary that the driver made of it."""
    return re.sub(rb"(?<!\S)(?:-x\s*spir\b|-spir-std=\S*)", b"", options)


def check(label: str, module: bytes, devices: Sequence[cl.Device]) -> None:
    """Drivers may crash on a module that is not for them."""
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
    """From the target triple."""
    found = in_bitcode(module[:_TRIPLE_WITHIN], list(_TRIPLES.values()))
    return next((width for width, is_there in zip(_TRIPLES, found, strict=True) if is_there), None)
