"""`ProgramSource`, which describes a program without touching a driver or reading a file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from progcache.errors import BadType, BadValue
from progcache.values.request import Kind

if TYPE_CHECKING:
    import numpy as np
    import pyopencl as cl

    Code = str | bytes | os.PathLike[str]

Options = str | Sequence[str] | None

_SPIRV_MAGIC = b"\x03\x02\x23\x07"


class Content(NamedTuple):
    kind: Kind
    parts: tuple[bytes | Path, ...] = ()
    code_hash: str | None = None
    options: str | tuple[str, ...] = ()
    constants: tuple[tuple[int, bytes], ...] = ()
    per_device: tuple[tuple[cl.Device, bytes], ...] = ()
    kernel_names: tuple[str, ...] = ()


class ProgramSource:
    """A program's code, named "module/name". If it is not OpenCL C, use a `from_*` method.

    `code` is a str, bytes, a Path, or a list of these, which are joined by newlines. Files are read
    at each build. `code_hash` is added to the key; the code itself is always hashed too.
    """

    def __init__(
        self, module: str, name: str, code: Code | Sequence[Code], code_hash: str | None = None
    ) -> None:
        if code_hash is not None and not isinstance(code_hash, str):
            raise BadType("code_hash", "a str or None", code_hash)
        parts = code if isinstance(code, list | tuple) else [code]
        if not parts:
            raise BadValue(f"{module}/{name} has no code")
        self.content = Content("text", tuple(map(_part, parts)), code_hash)  # for our own use
        check_module(module)
        _check_name("name", name)
        self._module, self._name = module, name

    @classmethod
    def from_binary(
        cls,
        module: str,
        name: str,
        binary: bytes | Mapping[cl.Device, bytes],
        options: Options = None,
    ) -> ProgramSource:
        """A vendor binary for all devices, or a mapping from device to binary. It is not cached."""
        content = Content("binary", options=checked_options(options))
        if isinstance(binary, Mapping):
            pairs = tuple((device, _bytes("a binary", each)) for device, each in binary.items())
            return cls._of(module, name, content._replace(per_device=pairs))
        return cls._of(module, name, content._replace(parts=(_bytes("binary", binary),)))

    @classmethod
    def from_spir(
        cls, module: str, name: str, binary: bytes, options: Options = None
    ) -> ProgramSource:
        """A program in SPIR bitcode. `options` are put before the options of each build."""
        content = Content("spir", (_bytes("binary", binary),), options=checked_options(options))
        return cls._of(module, name, content)

    @classmethod
    def from_spirv(
        cls, module: str, name: str, il: bytes, constants: Mapping[int, np.generic] | None = None
    ) -> ProgramSource:
        """A SPIR-V module. `constants` maps specialization constants' ids to numpy scalars."""
        il = _bytes("il", il)
        if il[:4] not in (_SPIRV_MAGIC, _SPIRV_MAGIC[::-1]):
            raise BadValue(f"{module}/{name} is not SPIR-V: it lacks the magic number")
        if not isinstance(constants, Mapping | None):
            raise BadType("constants", "a mapping from id to numpy scalar", constants)
        values = sorted(_constant(*item) for item in (constants or {}).items())
        return cls._of(module, name, Content("spirv", (il,), constants=tuple(values)))

    @classmethod
    def from_builtin(
        cls, module: str, name: str, kernel_names: str | Sequence[str]
    ) -> ProgramSource:
        """Kernels built into a device, given as a list of names or as one str joined by ";"."""
        names = kernel_names.split(";") if isinstance(kernel_names, str) else kernel_names
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            raise BadType("kernel_names", "a str or a sequence of str", kernel_names)
        names = tuple(filter(None, map(str.strip, names)))
        if not names:
            raise BadValue(f"{module}/{name} names no built-in kernel")
        return cls._of(module, name, Content("builtin", kernel_names=names))

    @classmethod
    def _of(cls, module: str, name: str, content: Content) -> ProgramSource:
        source = cls(module, name, b"")
        source.content = content
        return source

    @property
    def module(self) -> str:
        return self._module

    @property
    def name(self) -> str:
        return self._name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProgramSource) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self._module, self._name, self.content))

    def __repr__(self) -> str:
        return f"<ProgramSource {self._module}/{self._name} ({self.content.kind})>"


def check_module(module: str) -> None:
    _check_name("module", module)
    if "/" in module:
        raise BadValue(f"module {module!r} must not contain '/'")


def checked_options(options: object) -> str | tuple[str, ...]:
    if isinstance(options, str):
        words: Sequence[object] = [options]
    elif isinstance(options, list | tuple | None):
        words = options or ()
    else:
        raise BadType("options", "a str, a sequence of str or None", options)
    for word in words:
        if not isinstance(word, str):
            raise BadType("each option", "a str", word)
    return options if isinstance(options, str) else tuple(map(str, words))


def text_bytes(what: str, text: object) -> bytes:
    if isinstance(text, str):
        return text.encode("utf-8", "surrogateescape")
    if not isinstance(text, bytes | bytearray | memoryview):
        raise BadType(what, "a str or bytes", text)
    return bytes(text)


def _check_name(what: str, name: object) -> None:
    if not isinstance(name, str):
        raise BadType(what, "a str", name)
    if not 0 < len(name) <= 1024:
        raise BadValue(f"{what} must have 1 to 1024 characters")


def _part(code: object) -> bytes | Path:
    if isinstance(code, os.PathLike):
        return Path(code)
    if not isinstance(code, str | bytes | bytearray | memoryview):
        raise BadType("code", "a str, bytes, a Path or a sequence of them", code)
    if isinstance(code, str) and code.endswith(".cl") and set(code).isdisjoint("\n{#"):
        raise BadValue(f"a str is taken as code; for a file, pass Path({code!r})")
    return text_bytes("code", code)


def _bytes(what: str, data: object) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise BadType(what, "bytes", data)
    return bytes(data)


def _constant(number: object, value: object) -> tuple[int, bytes]:
    import numpy as np

    if not isinstance(number, int | np.integer) or number < 0:
        raise BadValue(f"a specialization constant's id must be a whole number, not {number!r}")
    if not isinstance(value, np.generic):  # a Python number has no width
        raise BadType(f"constant {number}", "a numpy scalar such as numpy.int32(3)", value)
    return int(number), value.tobytes()
