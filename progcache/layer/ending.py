"""The helper's last word on a build, which `conclude` in c/helper/conversation.c reads."""

from collections.abc import Sequence
from typing import NamedTuple

from progcache.core.build import Build, Result
from progcache.layer.call import Call
from progcache.layer.compiler import FROM_SOURCE, LayerCompiler
from progcache.layer.messages import numbers, section, sized
from progcache.opencl.queries import without_salt
from progcache.values.answers import BUILD_INFO, BUILD_LOG, BUILD_OPTIONS, Replay, Row, is_quick
from progcache.values.entry import Entry


def ending_of(
    call: Call,
    compiler: LayerCompiler,
    build: Build | None,
    result: Result[int] | None,
    finish_name: bytes = b"",
) -> bytes:
    """`finish_name` is given if the layer is to hold the program, and take its binary later."""
    keys = result.keys if result else ()
    entries = result.entries if result else ()
    options, answers = call.request.options, b""
    has_other_options = compiler.compiled_with not in (None, options)
    if build and (entries or has_other_options or compiler.has_failed):
        answers = _answers(options, build, compiler, entries)
    was_hit, has_quick_binary = bool(entries), any(map(is_quick, entries))
    is_late, may_need_twin = bool(finish_name), was_hit and call.request.step != "build"
    needs_ticket = is_late or has_quick_binary or may_need_twin
    ticket = call.ticket(keys, finish_name) if needs_ticket else b""
    next_build = _next_build(build, compiler, entries) if build else _NextBuild()
    flags = numbers(was_hit, *next_build, is_late, has_quick_binary)
    return flags + sized(call.receipt(keys, was_hit)) + sized(ticket) + answers


class _NextBuild(NamedTuple):
    """How the driver will treat the handle's next build. See `struct result` in c/records.h."""

    keeps_equal_build: bool = False
    compiles_with_kernels: bool = False
    keeps_errors: bool = False
    leaves_no_trace: bool = False


def _next_build(build: Build, compiler: LayerCompiler, entries: Sequence[Entry]) -> _NextBuild:
    rows = [device.driver for device in build.devices]
    remembered = {row.rebuild_remembers for row in rows}
    keeps_errors = remembered != {"nothing"}
    leaves_a_trace = keeps_errors if compiler.has_failed else "kernels" in remembered
    if "logs" in remembered and not leaves_a_trace:
        logs = [entry.log for entry in entries] or compiler.logs(len(rows))
        leaves_a_trace = any(log.rstrip(b"\0").strip() for log in logs)
    return _NextBuild(
        keeps_equal_build=not compiler.has_failed and all(row.keeps_equal_build for row in rows),
        compiles_with_kernels=all(row.compiles_with_kernels for row in rows),
        keeps_errors=keeps_errors,
        leaves_no_trace=not leaves_a_trace,
    )


def _answers(
    given: bytes, build: Build, compiler: LayerCompiler, entries: Sequence[Entry]
) -> bytes:
    """The query answers for the layer to replay. After a source build, those with our option."""
    replay = Replay(entries, build.request.executable) if entries else None
    program = compiler.latest_load if replay else FROM_SOURCE
    driver, stored = build.devices[0].driver, replay.link_options if replay else None
    if compiler.has_failed:  # Mesa then reports the options of the last good build
        stored = compiler.options_read_back(program)
    options = compiler.options_seen(program, given, driver, stored) + b"\0"
    devices = len(build.devices)
    ours = [Row(BUILD_INFO, BUILD_OPTIONS, index, {0: options}) for index in range(devices)]
    if replay is None:
        for index, log in enumerate(compiler.logs(devices)):
            if without_salt(log) != log:
                ours.append(Row(BUILD_INFO, BUILD_LOG, index, {0: without_salt(log) + b"\0"}))
        return section(b"", ours)
    names = replay.kernel_names or ()
    kernels = (section(name, replay.of_kernel(name.decode("utf-8", "replace"))) for name in names)
    return b"".join([section(b"", [*replay.of_program(), *ours]), *kernels])
