"""The helper: a process beside the program, which runs the cache for the layer and loads no driver.

Its standard input is a socket, over which the layer passes another socket for each build. It
exits when the program closes its end of the first socket.
"""

from __future__ import annotations

import gc
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial

from progcache import limits, settings
from progcache.core.build import Build, Finish, Result
from progcache.core.faults import Faults
from progcache.core.flow import Flow
from progcache.core.log import INFO
from progcache.errors import Error
from progcache.layer import messages
from progcache.layer.call import FOR_A_TWIN, TO_BUILD, TO_COUNT, TO_FINISH, Call
from progcache.layer.compiler import FROM_SOURCE, CompileError, LayerCompiler
from progcache.layer.log import ProgramsLog
from progcache.layer.messages import Broken, Channel, Reader, numbers, section, sized, text
from progcache.opencl.queries import without_salt
from progcache.system import report
from progcache.values.answers import (
    BUILD_INFO,
    BUILD_LOG,
    BUILD_OPTIONS,
    Question,
    Replay,
    is_quick,
    text_of,
)
from progcache.values.entry import Entry
from progcache.values.verdict import HIT

_channels: set[Channel] = set()


def main() -> None:
    with suppress(OSError):  # under an old kernel, the layer leaves the high descriptors open
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    # These variables are meant for the program's Python, and the worker would inherit them.
    for name in [name for name in os.environ if name.startswith("PYTHON")]:
        del os.environ[name]

    control = socket.socket(fileno=0)
    credentials = control.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4)
    door = Door(program=int.from_bytes(credentials, sys.byteorder))
    # c/helper.c turned the collector off, since imports make no garbage and the program is waiting.
    gc.freeze()
    gc.enable()
    threading.Thread(target=_pulse, daemon=True).start()
    while channel := _accept(control):
        _channels.add(channel)
        threading.Thread(target=_serve_build, args=(door.serve, channel)).start()


def _accept(control: socket.socket) -> Channel | None:
    while True:
        sent, rights, _, _ = control.recvmsg(1, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC)
        if not sent:
            return None
        if rights:  # empty if we are out of descriptors; that build then goes without the cache
            return Channel(int.from_bytes(rights[0][2][:4], sys.byteorder))


def _serve_build(serve: Callable[[Channel], None], channel: Channel) -> None:
    with closing(channel), suppress(Broken):
        try:
            serve(channel)
        finally:
            _channels.remove(channel)


def _pulse() -> None:
    """Sends WAIT, so the layer can tell a helper that waits for a lock from a stopped one."""
    while True:
        time.sleep(limits.LAYER_PULSE_SECONDS)
        for channel in list(_channels):
            channel.show_life()


class Door:
    def __init__(self, program: int) -> None:
        self._unfinished: dict[bytes, Finish[int]] = {}  # by the name in the program's ticket
        self._flow: Flow | Error
        try:
            chosen = settings.load(for_builds=True)
            self._log = ProgramsLog(chosen, program)
            self._flow = Flow(chosen, Faults(chosen.strict, self._log), owner=program)
        except Error as error:
            chosen = settings.load_valid()
            self._flow, self._log = error, ProgramsLog(chosen, program)
            self._log.complain(f"{error}; carrying on without the cache")
        for complaint in settings.new_warnings(chosen):
            self._log.complain(complaint)

    def serve(self, channel: Channel) -> None:
        call = Call(channel.receive(messages.BEGIN), partial(_stack, channel))
        compiler = LayerCompiler(channel, call.request.executable, call.directory)
        done = b""
        if call.purpose == TO_BUILD:
            done = self._build(call, compiler, channel)
        elif call.purpose == TO_COUNT:
            self._count(call)
        else:
            done = self._resume(call, compiler)
        self._log.print_through(channel)
        channel.send(messages.DONE, done)

    def _count(self, call: Call) -> None:
        assert call.obstacle
        try:
            self._working_flow().count_bypass(call.request, call.site, call.obstacle)
        except Error as error:
            self._tell_of(error, call)

    def _tell_of(self, error: Error, call: Call) -> None:
        where, test = call.site
        report.tell(call.request.label, str(error), where=where, test=test)
        self._log.write(INFO, f"bypass {call.request.label}: {error}")

    def _working_flow(self) -> Flow:
        if isinstance(self._flow, Error):
            raise self._flow.with_traceback(None)
        return self._flow

    def _build(self, call: Call, compiler: LayerCompiler, channel: Channel) -> bytes:
        request, build, result = call.request, None, Result(FROM_SOURCE, HIT)
        try:
            result = self._working_flow().obtain(build := call.build(compiler), compiler)
        except CompileError:
            pass
        except Error as error:  # such as a bad setting, or a fault in strict mode
            self._tell_of(error, call)
            if compiler.compiled_with is None:
                channel.order(messages.COMPILE, text(request.options))
        entries, answers = result.entries, b""
        has_other_options = compiler.compiled_with not in (None, request.options)
        if build and (entries or has_other_options or compiler.has_failed):
            answers = _answers(request.options, build, compiler, result.program, entries)
        name, has_quick_binary = os.urandom(8), any(map(is_quick, entries))
        is_late = bool(compiler.finish and result.keys)
        if compiler.finish and is_late:
            self._unfinished[name] = compiler.finish
        may_need_twin = entries and request.step != "build"
        ticket = call.ticket(result, name) if is_late or has_quick_binary or may_need_twin else b""
        next_build = _of_next_build(build, compiler, entries) if build else (False,) * 4
        flags = bool(entries), *next_build, is_late, has_quick_binary
        return numbers(*flags) + sized(call.receipt(result)) + sized(ticket) + answers

    def _resume(self, call: Call, compiler: LayerCompiler) -> bytes:
        """A helper that was restarted knows no `Finish`, and leaves that binary to the worker."""
        with Faults().guard(quiet=True):  # only strict mode raises, and it cannot fail the program
            build = call.build(compiler)
            if call.purpose == TO_FINISH:
                self._unfinished.pop(call.earlier_name)(build, compiler, FROM_SOURCE)
            elif isinstance(self._flow, Flow):
                misses = self._flow.misses
                again = misses.twin_of if call.purpose == FOR_A_TWIN else misses.late.in_full
                program = again(build, compiler, call.earlier_keys)
                return b"" if program is None else numbers(program)
        return b""


def _stack(channel: Channel) -> list[str]:
    paths = Reader(channel.order(messages.CALLERS)).each(Reader.sized)
    return [path.decode("utf-8", "replace") for path in paths]


def _of_next_build(
    build: Build, compiler: LayerCompiler, entries: Sequence[Entry]
) -> tuple[bool, ...]:
    """The flags of `struct result` in c/records.h, from `keeps_equal_build` on."""
    rows = [device.driver for device in build.devices]
    remembered = {row.rebuild_remembers for row in rows}
    keeps_errors = remembered != {"nothing"}
    compiles_with_kernels = all(row.compiles_with_kernels for row in rows)
    if compiler.has_failed:
        return False, compiles_with_kernels, keeps_errors, not keeps_errors
    leaves_a_trace = "kernels" in remembered or (
        "logs" in remembered
        and any(map(bytes.strip, [entry.log for entry in entries] or compiler.logs(len(rows))))
    )
    keeps_equal_build = all(row.keeps_equal_build for row in rows)
    return keeps_equal_build, compiles_with_kernels, keeps_errors, not leaves_a_trace


def _answers(
    given: bytes, build: Build, compiler: LayerCompiler, program: int, entries: Sequence[Entry]
) -> bytes:
    """The query answers for the layer to replay. After a source build, those with our option."""
    replay = Replay(entries, build.request.executable) if entries else None
    driver, stored = build.devices[0].driver, replay.link_options if replay else None
    if compiler.has_failed:  # Mesa then reports the options of the last good build
        stored = compiler.options_read_back(program)
    options = compiler.options_seen(program, given, driver, stored) + b"\0"
    places = range(len(build.devices))
    of_options = {Question(BUILD_INFO, BUILD_OPTIONS, place): options for place in places}
    if replay is None:
        logs = [Question(BUILD_INFO, BUILD_LOG, place) for place in places]
        of_logs = zip(logs, map(text_of, compiler.ask(program, logs)), strict=True)
        salted = {q: without_salt(log) + b"\0" for q, log in of_logs if without_salt(log) != log}
        return section(b"", of_options | salted)
    names = replay.kernel_names or ()
    kernels = (section(name, replay.of_kernel(name.decode("utf-8", "replace"))) for name in names)
    return b"".join([section(b"", replay.of_program() | of_options), *kernels])
