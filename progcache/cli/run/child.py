"""The program as a child process, for when `run` has something to do after it."""

import os
import signal
import sys
from contextlib import suppress

from progcache.cli.run.target import Target
from progcache.system import scratch
from progcache.system.report import REPORT_VARIABLE

_FORWARDED = ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")


class Child:
    """Starts the program when created, and forwards our signals to it until `wait` returns."""

    def __init__(self, target: Target, environment: dict[str, str]) -> None:
        self.folder = ""  # a scratch folder that holds the report
        self.report = os.path.join(os.devnull, "no-report")
        with suppress(OSError):  # the temporary folder may be full, and the program must still run
            self.folder = scratch.new_folder()
            self.report = os.path.join(self.folder, "report")
            open(self.report, "xb").close()
        try:
            self._start(target, environment | {REPORT_VARIABLE: self.report})
        except OSError:
            self.remove_report()
            raise
        numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
        self._handlers = {number: signal.signal(number, self._forward) for number in numbers}

    def wait(self) -> int:
        """The exit status, or minus the number of the signal that ended the program."""
        try:
            if sys.platform == "win32":
                return self._process.wait()
            return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        except ChildProcessError:  # SIGCHLD was still ignored when the program ended
            return 0
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)

    def remove_report(self) -> None:
        if self.folder:
            with suppress(OSError):
                os.chmod(self.report, 0o600)  # Windows removes no read-only file
            scratch.remove(self.folder)

    def _start(self, target: Target, environment: dict[str, str]) -> None:
        if sys.platform != "win32":
            self._pid = target.start(environment, as_child=True)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignoring SIGCHLD would lose the status
            return
        import subprocess

        if not target.path:
            raise FileNotFoundError
        self._process = subprocess.Popen(
            target.words, executable=target.path, env=environment, close_fds=False
        )
        self._pid = self._process.pid

    def _forward(self, number: int, _: object) -> None:
        from_keyboard = signal.Signals(number).name in ("SIGINT", "SIGQUIT") and _in_foreground()
        if not from_keyboard:  # the terminal sends keyboard signals to the program itself
            with suppress(OSError):
                os.kill(self._pid, number)


def _in_foreground() -> bool:
    if os.name != "posix":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
