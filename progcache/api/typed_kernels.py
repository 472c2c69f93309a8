"""Kernels that take plain Python numbers, converted by the kernel's own signature."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from progcache.errors import BadType, BadValue, Error
from progcache.opencl import internals
from progcache.opencl.internals import Raw

_SCALARS = {
    "char": "i1",
    "short": "i2",
    "int": "i4",
    "long": "i8",
    "uchar": "u1",
    "ushort": "u2",
    "uint": "u4",
    "ulong": "u8",
    "half": "f2",
    "float": "f4",
    "double": "f8",
}

Converter = Callable[[Any], Any]
Converters = Sequence[Converter | None]  # one for each argument


class TypedKernel(cl.Kernel):
    def __init__(self, program: cl.Program, name: str, converters: Converters) -> None:
        super().__init__(program, name)
        self._converters = converters

    def __call__(self, *args: Any, **kwargs: Any) -> cl.Event:
        queue, global_size, local_size, *values = args
        return super().__call__(queue, global_size, local_size, *self._converted(values), **kwargs)

    def set_args(self, *args: Any) -> None:
        super().set_args(*self._converted(args))

    def set_arg(self, index: int, value: Any) -> None:
        convert = self._converters[index] if 0 <= index < len(self._converters) else None
        super().set_arg(index, convert(value) if convert else value)

    def _converted(self, args: Sequence[Any]) -> list[Any]:
        if len(args) != len(self._converters):
            raise BadArguments(
                f"{self.function_name} takes {len(self._converters)} arguments after the queue "
                f"and the two sizes, not {len(args)}"
            )
        return [
            convert(a) if convert else a for convert, a in zip(self._converters, args, strict=True)
        ]


class BadArguments(Error, TypeError):
    pass


def signatures_of(program: cl.Program) -> dict[str, Converters]:
    return {
        name: [_converter(kernel, index) for index in range(kernel.num_args)]
        for name, kernel in _kernels_in(program).items()
    }


def prepare_for(raw: Raw) -> None:
    """Has pyopencl generate its code for these kernels now, which takes milliseconds for each."""
    internals.remember_invokers()
    _kernels_in(cl.Program(raw))


def new_kernels(program: cl.Program, signatures: dict[str, Converters]) -> dict[str, cl.Kernel]:
    return {name: TypedKernel(program, name, each) for name, each in signatures.items()}


def has_signatures(program: cl.Program) -> bool:
    try:
        for kernel in _kernels_in(program).values():
            if kernel.num_args:
                kernel.get_arg_info(0, cl.kernel_arg_info.TYPE_NAME)
    except cl.Error:
        return False
    return True


def _kernels_in(program: cl.Program) -> dict[str, cl.Kernel]:
    """If there is no kernel, NVIDIA's driver crashes when asked for names, and Intel's fails."""
    try:
        names = program.kernel_names.split(";") if program.num_kernels else []
    except cl.Error as error:
        if error.code != cl.status_code.INVALID_PROGRAM_EXECUTABLE:
            raise
        return {}
    return {name: cl.Kernel(program, name) for name in names if name}


def _converter(kernel: cl.Kernel, index: int) -> Converter | None:
    """Returns None for pointers, images, samplers, typedefs and structs, which pass unchanged."""
    try:
        type_name = str(kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME))
        what = f"argument {kernel.get_arg_info(index, cl.kernel_arg_info.NAME)} ({type_name})"
    except cl.Error:  # the binary was built without argument info
        return None
    match = re.fullmatch(r"([a-z]+)(2|3|4|8|16)?", type_name.replace("unsigned ", "u"))
    if not match or match[1] not in _SCALARS:
        return None
    scalar = _scalar_converter(np.dtype(_SCALARS[match[1]]), what)
    return _vector_converter(scalar, int(match[2]), what) if match[2] else scalar


def _scalar_converter(dtype: np.dtype[Any], what: str) -> Converter:
    bounds = None if dtype.kind == "f" else np.iinfo(dtype)

    def convert(value: Any) -> Any:
        if type(value) is dtype.type:
            return value
        try:
            if isinstance(value, str | bytes):
                raise TypeError
            number = operator.index(value) if bounds else float(value)
        except TypeError:
            raise BadType(what, "a whole number" if bounds else "a number", value) from None
        if bounds and not bounds.min <= number <= bounds.max:
            raise BadValue(f"{number} does not fit into {what}")
        return dtype.type(number)

    return convert


def _vector_converter(scalar: Converter, width: int, what: str) -> Converter:
    def convert(value: Any) -> Any:
        if fields := getattr(getattr(value, "dtype", None), "names", None):  # a cltypes vector
            value = [value[field][()] for field in fields if not field.startswith("padding")]
        items = [value] * width if np.ndim(value) == 0 else list(value)
        if len(items) != width:
            raise BadValue(f"{what} takes {width} numbers, not {len(items)}")
        if width == 3:  # such a vector takes the room of four
            items.append(0)
        return np.array(list(map(scalar, items)))

    return convert
