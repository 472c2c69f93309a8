"""The program as a child process, for when `run` has something to do after it."""

import os
import signal
import sys
from contextlib import suppress

from progcache.cli.run.target import Target
from progcache.system import report, scratch

if sys.platform == "win32":
    import subprocess

    class Relay:
        """Windows' console sends Ctrl-C to the program itself, and there are no other signals."""

        was_told_to_end = False

        def __init__(self, target: Target, environment: dict[str, str]) -> None:
            if not target.path:
                raise FileNotFoundError
            self._process = subprocess.Popen(
                target.words, executable=target.path, env=environment, close_fds=False
            )
            self._on_interrupt = signal.signal(signal.SIGINT, lambda *_: None)

        def wait(self) -> int:
            status = self._process.wait()
            signal.signal(signal.SIGINT, self._on_interrupt)
            return status

else:
    from progcache.cli.run.relay import Relay


class Child:
    """Starts the program when created, with a report in which its processes list their builds."""

    def __init__(self, target: Target, environment: dict[str, str], flags: set[str]) -> None:
        will_wait = "--wait" in flags or os.getpid() == 1
        self.report = Report(counts_hits=bool(flags - {"--wait"}) or target.is_tox, waits=will_wait)
        try:
            self.relay = Relay(target, environment | self.report.variables)
        except OSError:
            self.report.remove()
            raise


class Report:
    """An empty file for `system/report.py`, and the variables that lead other processes to it."""

    def __init__(self, counts_hits: bool, waits: bool) -> None:
        self._folder = ""
        self.path = os.path.join(os.devnull, "no-report")
        with suppress(OSError):  # the temporary folder may be full, and the program must still run
            self._folder = scratch.new_folder()
            self.path = os.path.join(self._folder, "report")
            open(self.path, "xb").close()
        wanted = [os.getenv(report.WANTS_VARIABLE, "")]  # we may be under another `run`
        if counts_hits:
            wanted.append(report.HITS)
        if waits:
            wanted.append(report.WAIT)
        self.variables = {
            report.REPORT_VARIABLE: self.path,
            report.WANTS_VARIABLE: " ".join(wanted),
        }

    def remove(self) -> None:
        if self._folder:
            with suppress(OSError):
                os.chmod(self.path, 0o600)  # Windows removes no read-only file
            scratch.remove(self._folder)
