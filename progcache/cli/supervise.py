"""`progcache run` with something to do afterwards: --wait, --require-hits and --summary."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from progcache.cli import COMPILED
from progcache.cli.stderr import say
from progcache.cli.target import Target
from progcache.model import settings
from progcache.model.report import pass_on
from progcache.store import Store, scratch

_FORWARDED = ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")
_SILENCE = "no build was seen: none succeeded, or the program's OpenCL loader has no layers"


class _Builds:
    """What the program's processes have reported."""

    def __init__(self) -> None:
        self.keys: dict[str, set[str]] = defaultdict(set)  # by store
        self.compiled: list[str] = []
        self.bypassed: list[str] = []  # those of them that will be compiled next time too
        self.warnings: list[str] = []
        self.hits, self.saved = 0, 0.0

    def add(self, line: bytes) -> None:
        with suppress(ValueError):  # torn, by a process that was killed
            build = json.loads(line)
            self.keys[build["directory"]].update(build["keys"])
            if build.get("warning"):
                self.warnings.append(build["warning"])
            elif build["why"]:
                self.compiled.append(text := f"{build['program']}: {build['why']}")
                if not build["keys"]:
                    self.bypassed.append(text)
            elif build.get("saved") is not None:
                self.hits += 1
                self.saved += build["saved"]

    def doubt(self, target: Target, obstacle: str | None) -> str | None:
        """Why there may have been compiles that nobody reported."""
        obstacle = obstacle if sys.platform == "linux" else None  # where nobody counts on the layer
        if target.is_script:  # which is known to have had the hook, and may have built nothing
            return None if self.keys else obstacle
        return obstacle or (None if self.keys else _SILENCE)

    def summary(self) -> str:
        from progcache.cli import output  # slow to load

        hits, compiles = output.counted(self.hits, "hit"), len(self.compiled)
        saved = output.seconds(max(self.saved, 0))
        return f"{hits}, {output.counted(compiles, 'compile')}, {saved} saved"


def supervise(
    target: Target, environment: dict[str, str], flags: Collection[str], obstacle: str | None
) -> int:
    builds = _Builds()
    with scratch.temporary() as work:
        path = os.path.join(work, "report")
        environment = environment | {settings.REPORT_VARIABLE: path}
        with open(path, "x+b") as report:
            try:
                child = target.start(
                    lambda file, words: subprocess.Popen(
                        words, executable=file, env=environment, close_fds=False
                    )
                )
            except OSError as error:
                status, cause = target.failure(error)
                say(cause)
                return status
            status = _wait(child)
            for line in report:
                pass_on(line)  # we may ourselves be under `run`
                builds.add(line)
    for warning in dict.fromkeys(builds.warnings):
        say(warning.removeprefix("progcache: "))
    if status >= 0 and "--wait" in flags:
        _flush(builds.keys)
    if status >= 0 and "--require-hits" in flags:
        if builds.compiled:
            say("--require-hits, but these were compiled:")
            for text in dict.fromkeys(builds.compiled):
                say(text, "  ")
            status = status or COMPILED
        elif doubt := builds.doubt(target, obstacle):
            say(f"--require-hits, but {doubt}")
            status = status or COMPILED
    if "--summary" in flags:
        for text in dict.fromkeys([] if "--require-hits" in flags else builds.bypassed):
            say(f"not cached: {text}")
        say(builds.summary())
    if status < 0:  # die as the program did
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    # Windows' codes for a crash have 32 bits, which `sys.exit` takes only with a sign.
    return status - (1 << 32) if status >> 31 == 1 else status


def _wait(child: subprocess.Popen[bytes]) -> int:
    def forward(number: int, _: object) -> None:
        from_keyboard = signal.Signals(number).name in ("SIGINT", "SIGQUIT") and _in_foreground()
        if not from_keyboard:  # which the child has had from the terminal already
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    previous = {number: signal.signal(number, forward) for number in numbers}
    try:
        return child.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    if os.name != "posix":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _flush(keys: dict[str, set[str]]) -> None:
    from progcache.core.faults import Faults
    from progcache.worker.launch import Launcher

    chosen = settings.load(for_builds=True)
    for directory in filter(keys.get, keys):
        with Faults(chosen.strict).guard():
            store = Store(chosen._replace(directory=directory), patient=True, located=True)
            Launcher(store, chosen.remote).flush(keys[directory], None)
