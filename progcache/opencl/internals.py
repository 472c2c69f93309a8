"""Every use of pyopencl's private names, except for the three methods that `watch` wraps.

A "raw" program is pyopencl's thin wrapper of the handle, as opposed to `pyopencl.Program`.
We read a Program's attributes through `vars`, as pyopencl takes a missing one for a kernel's name.
"""

from __future__ import annotations

import gc
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any

import pyopencl

from progcache import limits
from progcache.errors import BadValue
from progcache.values.request import Step

cl: Any = pyopencl
Raw = Any
Devices = Sequence[pyopencl.Device] | None
Logs = list[tuple[pyopencl.Device, str]]

OLDEST_VERSION = (2024, 3)
_NEEDED = (
    "Program._process_build_options Program._build_and_catch_errors Program._get_prg "
    "_cl._Program._build _cl._Program._get_build_logs _cl._Program.build _cl._Program.kind "
    "_cl._Program.set_specialization_constant _cl._create_program_with_il _cl._ErrorRecord "
    "_options_to_bytestring _split_options_if_necessary _PYOPENCL_NO_CACHE "
    "_DEFAULT_INCLUDE_OPTIONS _PLAT_BUILD_OPTIONS"
)
_SIGNATURES = {
    "build": ("self", "options", "devices", "cache_dir"),
    "compile": ("self", "options", "devices", "headers"),
}


def unrecognised() -> str | None:
    """Returns why we cannot work with this pyopencl, or None if we can."""
    version = f"pyopencl {getattr(cl, 'VERSION_TEXT', 'of unknown version')}"
    if tuple(getattr(cl, "VERSION", ())) < OLDEST_VERSION:
        return f"{version} is older than {'.'.join(map(str, OLDEST_VERSION))}"
    for path in _NEEDED.split():
        found = cl
        for name in path.split("."):
            found = getattr(found, name, None)
        if found is None:
            return f"{version} has no {path}"
    for name, parameters in _SIGNATURES.items():
        method = getattr(cl.Program, name)
        # If another library has wrapped the method, we trust the wrapper to pass its arguments on.
        if method.__module__ == "pyopencl" and not hasattr(method, "__wrapped__"):
            code = method.__code__
            if code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] != parameters:
                return f"{version} has a Program.{name} with other parameters"
    return None


def extension_path() -> str:
    return str(cl._cl.__file__)


def raw_class() -> Any:
    return cl._cl._Program


def driver_info(raw: Raw, query: int) -> Any:
    """The driver's own answer to `get_info`, without our patch."""
    return _past_our_patch(raw_class().get_info)(raw, query)


def all_of(*kinds: type) -> list[Any]:
    """Every object of these classes in the process, since pyopencl keeps no list of them."""
    classes = list(kinds)
    for each in classes:
        classes += each.__subclasses__()
    return [each for each in gc.get_referrers(*classes) if type(each) in classes]


def with_handles(*kinds: type) -> list[tuple[Any, int]]:
    """Each such object with its handle, but for those that another thread is still creating."""
    _ignore_unfinished_objects()
    found = []
    for each in all_of(*kinds):
        with suppress(TypeError, RuntimeWarning):
            found.append((each, each.int_ptr))
    return found


@cache
def _ignore_unfinished_objects() -> None:
    warnings.filterwarnings("ignore", "nanobind: attempted to access", RuntimeWarning, __name__)


def _past_our_patch(method: Any) -> Any:
    return getattr(method, "__wrapped__", method)


def il_factory() -> tuple[Any, str]:
    """The owner and name of the function through which Program takes SPIR-V."""
    return cl._cl, "_create_program_with_il"


def caching_is_off(context: pyopencl.Context, cache_dir: object) -> bool:
    if cache_dir is None:
        cache_dir = getattr(context, "cache_dir", None)
    return cache_dir is False or bool(cl._PYOPENCL_NO_CACHE)


def build_options(context: pyopencl.Context, options: object, owner: Any = None) -> bytes:
    """The options as pyopencl hands them to the driver, for a build or a compile."""
    return bytes((owner or cl.Program)._process_build_options(context, options)[0])


def split_options(options: str | Sequence[str] | None) -> list[str]:
    return list(cl._split_options_if_necessary([] if options is None else options))


def link_options(options: str | Sequence[str] | None) -> bytes:
    return bytes(cl._options_to_bytestring(split_options(options)))


@lru_cache(maxsize=64)
def local_options(device: pyopencl.Device) -> bytes:
    """The part of every build's options that depends on this installation and platform."""
    for_platform = cl._PLAT_BUILD_OPTIONS.get(device.platform.name, [])
    return bytes(cl._options_to_bytestring([*cl._DEFAULT_INCLUDE_OPTIONS, *for_platform]))


def raw_from_text(context: pyopencl.Context, code: bytes) -> Raw:
    with suppress(UnicodeDecodeError):
        return raw_class()(context, code.decode())
    try:
        return raw_class()(context, code)
    except TypeError:  # older releases take only str
        raise BadValue("the source is not UTF-8; save it as UTF-8, or upgrade pyopencl") from None


def raw_from_il(context: pyopencl.Context, il: bytes) -> Raw:
    return cl._cl._create_program_with_il(context, il)


def build_quietly(raw: Raw, options: bytes, devices: Devices) -> None:
    """Builds without pyopencl's disk cache, and without its warning about compiler output."""
    raw._build(options=options, devices=devices)


def build_loaded(raw: Raw, options: bytes) -> None:
    """Builds a loaded binary. It skips `watch`, because making the key has just run that check."""
    _past_our_patch(raw_class()._build)(raw, options=options, devices=None)


def raw_of(program: pyopencl.Program) -> Raw | None:
    return vars(program).get("_prg")


def is_from_binary(program: pyopencl.Program) -> bool:
    raw = raw_of(program)
    return raw is not None and raw.kind() == cl.program_kind.BINARY


def raw_or_created(program: pyopencl.Program) -> Raw:
    return program._get_prg()


def context_of(program: pyopencl.Program) -> pyopencl.Context | None:
    return vars(program).get("_context")


def source_of(program: pyopencl.Program) -> object:
    return vars(program).get("_source")


def set_source(program: pyopencl.Program, source: str | bytes) -> None:
    """Sets the source object, to which every kernel made from the program keeps a reference."""
    vars(program)["_source"] = source


def set_raw(program: pyopencl.Program, raw: Raw, how: str, cached: bool, seconds: float) -> None:
    vars(program).pop("_get_prg", None)
    vars(program).update(_prg=raw, _build_duration_info=(how, cached, seconds))


def before_rebuild(callback: Callable[[pyopencl.Program, Step], None]) -> None:
    """Runs `callback` before pyopencl's own build and compile, which both process options first."""
    original = vars(cl.Program)["_process_build_options"]

    class FirstStep:
        def __get__(self, program: pyopencl.Program | None, owner: type) -> Any:
            process = original.__get__(program, owner)
            if program is None:
                return process

            def call_back_and_process(*args: Any, **kwargs: Any) -> Any:
                is_compile = sys._getframe(1).f_code.co_name == "compile"
                callback(program, "compile" if is_compile else "build")
                return process(*args, **kwargs)

            return call_back_and_process

    cl.Program._process_build_options = FirstStep()


def divert_kernels(program: pyopencl.Program, other: Callable[[], Raw]) -> None:
    """Makes `Kernel(program, name)` use another raw program, until `set_raw` is called.

    That constructor cannot be replaced, but it calls `_get_prg`. It has no Python frame, so we
    recognise it by a calling frame whose code does not mention `_get_prg`.
    """
    raw = raw_of(program)

    def get_raw() -> Raw:
        caller = sys._getframe().f_back
        return raw if caller and "_get_prg" in caller.f_code.co_names else other()

    vars(program)["_get_prg"] = get_raw


def announce(
    program: pyopencl.Program, options: bytes, error: pyopencl.Error | None, logs: Logs | None
) -> None:
    """Makes pyopencl raise or warn about a finished build, with its own text and module name."""
    finished = _Finished(raw_of(program), error, logs)
    program._build_and_catch_errors(
        partial(raw_class().build, finished, options), options_bytes=options
    )


class _Finished:
    def __init__(self, raw: Raw, error: pyopencl.Error | None, logs: Logs | None) -> None:
        self._get_build_logs = raw._get_build_logs if logs is None else logs.copy
        self.kind = raw.kind
        self._error = error

    def _build(self, **_: object) -> None:
        if self._error is not None:
            raise self._error


def logs_of(raw: Raw) -> Logs:
    return list(raw._get_build_logs())


@cache
def remember_invokers() -> None:
    """Has pyopencl keep in memory the two functions that it generates for each new Kernel.

    It would read them from its disk cache, which takes ten times as long as the rest of a Kernel.
    They depend only on the kernel's name and number of arguments.
    """
    invoker: Any = import_module("pyopencl.invoker")
    if not (generate := getattr(invoker, "generate_enqueue_and_set_args", None)):
        return
    remembered = lru_cache(maxsize=limits.REMEMBERED_INVOKERS)(generate)

    def generate_once(*arguments: Any, **named: Any) -> Any:
        if arguments[3:] != (None,) or "devs" not in named:  # the arguments' types may be given
            return generate(*arguments, **named)
        return remembered(*arguments, **named | {"devs": tuple(named["devs"])})

    invoker.generate_enqueue_and_set_args = generate_once


def driver_error(routine: str, code: int) -> pyopencl.Error:
    kind = cl.LogicError if code <= cl.status_code.INVALID_VALUE else cl.RuntimeError
    error: pyopencl.Error = kind(cl._cl._ErrorRecord(routine=routine, code=code, msg=""))
    return error


def status_name(code: int) -> str:
    return str(cl.status_code.to_string(code, "%d"))
