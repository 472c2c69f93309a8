"""One build's way from the layer through the core, and back."""

from __future__ import annotations

from functools import partial

from progcache.core.build import SALT, Build
from progcache.core.faults import WARNING, Faults
from progcache.core.flow import Flow
from progcache.layer import messages, replay
from progcache.layer.call import Call
from progcache.layer.compiler import FROM_SOURCE, CompileError, LayerCompiler
from progcache.layer.messages import Channel, numbers, sized, text
from progcache.model import report, settings
from progcache.model.errors import Error
from progcache.model.request import BuildRequest
from progcache.store import Store
from progcache.worker.launch import Launcher


class _ToTheReport:
    """The helper has none of the program's streams, but a `run` that waits can speak for it."""

    def isEnabledFor(self, level: int) -> bool:
        return level >= WARNING

    def log(self, level: int, text: str, *values: object, exc_info: object = None) -> None:
        if self.isEnabledFor(level):
            report.tell("", None, warning=text % values)


class Door:
    def __init__(self, program: int) -> None:
        self._flow: Flow | Error
        try:
            chosen = settings.load(for_builds=True)
            store = Store(chosen, owner=program)
            faults = Faults(chosen.strict, _ToTheReport())
            self._flow = Flow(chosen, store, partial(Launcher, store, chosen.remote), faults)
        except Error as error:
            self._flow = error

    def serve(self, channel: Channel) -> None:
        call = Call(channel.receive(messages.BEGIN))
        request = call.request
        compiler = LayerCompiler(channel, request.executable, call.directory)
        receipt, entries, build = b"", None, None
        try:
            if isinstance(self._flow, Error):
                raise self._flow.with_traceback(None)
            result = self._flow.obtain(build := call.build(compiler), compiler)
            receipt, entries = call.receipt(result), result.entries
        except CompileError:
            pass
        except Error as error:  # such as a bad setting, or a fault in strict mode
            report.tell(request.label, str(error))
            if compiler.compiled_with is None:
                channel.order(messages.COMPILE, text(request.options))
        answers, keeps_equal_build = b"", False
        if build and entries:
            answers = replay.of_hit(
                request, entries, _options_seen(request, build, compiler, result.program)
            )
            keeps_equal_build = all(device.driver.keeps_equal_build for device in build.devices)
        elif build and compiler.compiled_with not in (None, request.options):
            answers = replay.of_own_options(
                _options_seen(request, build, compiler, FROM_SOURCE), len(build.devices)
            )
        done = numbers(bool(entries), keeps_equal_build) + sized(receipt) + answers
        channel.send(messages.DONE, done)


def _options_seen(
    request: BuildRequest, build: Build, compiler: LayerCompiler, program: int
) -> bytes:
    """The program's own options, as the driver would read them back after a plain build."""
    if request.options and build.devices[0].driver.tidies_options:
        tidy = compiler.options_read_back(program).partition(SALT.strip().encode())[0]
        return tidy.rstrip() or request.options
    return request.options
