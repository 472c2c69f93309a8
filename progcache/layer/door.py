"""The helper's work for one call of the layer: a build, a count, or more on an earlier build."""

import os
from functools import partial
from importlib import import_module

from progcache import settings
from progcache.core.build import Build, Finish, Result
from progcache.core.faults import Faults
from progcache.core.flow import Flow
from progcache.core.log import INFO
from progcache.errors import Error
from progcache.layer import messages
from progcache.layer.call import FOR_A_TWIN, TO_BUILD, TO_COUNT, TO_FINISH, TO_NOTE, Call
from progcache.layer.compiler import FROM_SOURCE, BuildFailed, LayerCompiler, Offer
from progcache.layer.ending import ending_of
from progcache.layer.log import ProgramsLog
from progcache.layer.messages import Channel, numbers, text
from progcache.layer.permits import Permits
from progcache.system import report
from progcache.values import reasons


class Door:
    def __init__(self, program: int) -> None:
        self._unfinished: dict[bytes, Finish[int]] = {}  # by the name in the program's ticket
        self._flow: Flow | Error
        try:
            chosen = settings.load(for_builds=True)
            self._log = ProgramsLog(chosen, program)
            self._flow = Flow(chosen, Faults(chosen.strict, self._log), owner=program)
            self._permits = Permits(self._flow.reader, self._log.takes(INFO))
        except Error as error:
            chosen = settings.load_valid()
            self._flow, self._log = error, ProgramsLog(chosen, program)
            self._log.complain(f"{error}; carrying on without the cache")
        for complaint in settings.new_warnings(chosen):
            self._log.complain(complaint)

    def prepare(self) -> None:
        """Imports what the first build will need."""
        import_module("json")
        if isinstance(self._flow, Flow):
            self._flow.prepare_for_a_miss()

    def serve(self, channel: Channel) -> None:
        call = Call(channel)
        channel.layer_has_left = call.purpose == TO_NOTE
        compiler = LayerCompiler(channel, call.request.executable, call.directory)
        ending = b""
        if call.purpose == TO_BUILD:
            ending = self._build(call, compiler, channel)
        elif call.purpose in (TO_COUNT, TO_NOTE):
            self._count(call)
        else:
            ending = self._resume(call, compiler)
        if not channel.layer_has_left:
            self._log.print_through(channel)
            channel.send(messages.DONE, ending)

    def _count(self, call: Call) -> None:
        assert call.obstacle
        is_reported = call.obstacle.reason in reasons.NOTHING_TO_CACHE  # by the layer itself
        try:
            flow = self._working_flow()
            is_counted = flow.count_bypass(call.request, call.site, call.obstacle, is_reported)
            if is_counted and is_reported:
                self._permits.give(call)
        except Error as error:
            if not is_reported:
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
            compiler.offer_for = partial(self._offer, call, compiler, build)
            result = flow.obtain(build, compiler)
            self._permits.withdraw(call)
        except BuildFailed:
            pass
        except Error as error:  # such as a bad setting, or a fault in strict mode
            self._tell_of(error, call)
            if compiler.compiled_with is None and not channel.layer_has_left:
                channel.order(messages.COMPILE, text(call.request.options))
        if compiler.finish and result and result.keys:
            self._unfinished[name := os.urandom(8)] = compiler.finish
            return ending_of(call, compiler, build, result, name)
        if result and result.entries and compiler.foreseen_ending:
            return compiler.foreseen_ending
        return ending_of(call, compiler, build, result)

    def _offer(self, call: Call, compiler: LayerCompiler, build: Build, hit: Result[int]) -> Offer:
        """Runs while the driver loads. The program need not wait for a hit to be counted."""
        must_stay = self._log.has_lines or call.is_of_a_fork  # the backlog is the parent's
        may_leave = self._working_flow().only_counts(hit) and not must_stay
        return Offer(ending_of(call, compiler, build, hit), may_leave)

    def _resume(self, call: Call, compiler: LayerCompiler) -> bytes:
        """A helper that was restarted knows no `Finish`, and leaves that binary to the worker."""
        with Faults().guard(quiet=True):  # only strict mode raises, and it cannot fail the program
            build = call.build(compiler)
            if call.purpose == TO_FINISH:
                self._unfinished.pop(call.earlier_name)(build, compiler, FROM_SOURCE)
            elif isinstance(self._flow, Flow):
                flow = self._flow
                again = flow.miss_path.twin_of if call.purpose == FOR_A_TWIN else flow.in_full
                program = again(build, compiler, call.earlier_keys)
                return b"" if program is None else numbers(program)
        return b""
