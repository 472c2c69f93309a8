"""The helper: a process beside the program, which runs the cache for the layer and loads no driver.

Its standard input is a socket, over which the layer passes another socket for each build. It
exits when the program closes its end of the first socket.
"""

import gc
import os
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from progcache import limits, settings
from progcache.core.build import Build, Finish, Result
from progcache.core.faults import Faults
from progcache.core.flow import Flow
from progcache.core.log import INFO
from progcache.errors import Error
from progcache.layer import messages
from progcache.layer.call import FOR_A_TWIN, TO_BUILD, TO_COUNT, TO_FINISH, Call
from progcache.layer.compiler import FROM_SOURCE, BuildFailed, LayerCompiler
from progcache.layer.log import ProgramsLog
from progcache.layer.messages import Broken, Channel, numbers, section, sized, text
from progcache.opencl.queries import without_salt
from progcache.system import report
from progcache.values.answers import (
    BUILD_INFO,
    BUILD_LOG,
    BUILD_OPTIONS,
    Question,
    Replay,
    is_quick,
)
from progcache.values.entry import Entry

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
    # c/helper/helper.c turned the collector off: imports make no garbage, and the program waits.
    gc.freeze()
    gc.enable()
    threading.Thread(target=_pulse, daemon=True).start()
    while channel := _accept(control):
        _channels.add(channel)
        threading.Thread(target=_serve_build, args=(door, channel)).start()


def _accept(control: socket.socket) -> Channel | None:
    while True:
        sent, rights, _, _ = control.recvmsg(1, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC)
        if not sent:
            return None
        if rights:  # empty if we are out of descriptors; that build then goes without the cache
            return Channel(int.from_bytes(rights[0][2][:4], sys.byteorder))


def _serve_build(door: "Door", channel: Channel) -> None:
    with closing(channel), suppress(Broken):
        try:
            door.serve(channel)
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
        call = Call(channel)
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
        build = result = None
        try:
            flow = self._working_flow()
            build = call.build(compiler)
            result = flow.obtain(build, compiler)
        except BuildFailed:
            pass
        except Error as error:  # such as a bad setting, or a fault in strict mode
            self._tell_of(error, call)
            if compiler.compiled_with is None:
                channel.order(messages.COMPILE, text(call.request.options))
        return self._done(call, compiler, build, result)

    def _done(
        self, call: Call, compiler: LayerCompiler, build: Build | None, result: Result[int] | None
    ) -> bytes:
        """The body of DONE, which `conclude` in c/helper/conversation.c reads."""
        keys = result.keys if result else ()
        entries = result.entries if result else ()
        options, answers = call.request.options, b""
        has_other_options = compiler.compiled_with not in (None, options)
        if build and (entries or has_other_options or compiler.has_failed):
            program = result.program if result else FROM_SOURCE
            answers = _answers(options, build, compiler, program, entries)
        name, is_late = os.urandom(8), False
        if compiler.finish and keys:
            self._unfinished[name], is_late = compiler.finish, True
        was_hit, has_quick_binary = bool(entries), any(map(is_quick, entries))
        may_need_twin = was_hit and call.request.step != "build"
        ticket = call.ticket(keys, name) if is_late or has_quick_binary or may_need_twin else b""
        next_build = _next_build(build, compiler, entries) if build else _NextBuild()
        flags = numbers(was_hit, *next_build, is_late, has_quick_binary)
        return flags + sized(call.receipt(keys, was_hit)) + sized(ticket) + answers

    def _resume(self, call: Call, compiler: LayerCompiler) -> bytes:
        """A helper that was restarted knows no `Finish`, and leaves that binary to the worker."""
        with Faults().guard(quiet=True):  # only strict mode raises, and it cannot fail the program
            build = call.build(compiler)
            if call.purpose == TO_FINISH:
                self._unfinished.pop(call.earlier_name)(build, compiler, FROM_SOURCE)
            elif isinstance(self._flow, Flow):
                miss_path = self._flow.miss_path
                again = miss_path.twin_of if call.purpose == FOR_A_TWIN else miss_path.late.in_full
                program = again(build, compiler, call.earlier_keys)
                return b"" if program is None else numbers(program)
        return b""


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
    given: bytes, build: Build, compiler: LayerCompiler, program: int, entries: Sequence[Entry]
) -> bytes:
    """The query answers for the layer to replay. After a source build, those with our option."""
    replay = Replay(entries, build.request.executable) if entries else None
    driver, stored = build.devices[0].driver, replay.link_options if replay else None
    if compiler.has_failed:  # Mesa then reports the options of the last good build
        stored = compiler.options_read_back(program)
    options = compiler.options_seen(program, given, driver, stored) + b"\0"
    devices = len(build.devices)
    ours = {Question(BUILD_INFO, BUILD_OPTIONS, index): options for index in range(devices)}
    if replay is None:
        for index, log in enumerate(compiler.logs(devices)):
            if without_salt(log) != log:
                ours[Question(BUILD_INFO, BUILD_LOG, index)] = without_salt(log) + b"\0"
        return section(b"", ours)
    names = replay.kernel_names or ()
    kernels = (section(name, replay.of_kernel(name.decode("utf-8", "replace"))) for name in names)
    return b"".join([section(b"", replay.of_program() | ours), *kernels])
