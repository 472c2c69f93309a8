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
        self.folder = ""  # a scratch folder that holds the report
        self.report = os.path.join(os.devnull, "no-report")
        with suppress(OSError):  # the temporary folder may be full, and the program must still run
            self.folder = scratch.new_folder()
            self.report = os.path.join(self.folder, "report")
            open(self.report, "xb").close()
        wanted = [os.getenv(report.WANTS_VARIABLE, "")]  # we may be under another `run`
        wanted += [report.HITS] * bool(flags - {"--wait"})
        wanted += [report.WAIT] * ("--wait" in flags or os.getpid() == 1)
        variables = {report.REPORT_VARIABLE: self.report, report.WANTS_VARIABLE: " ".join(wanted)}
        try:
            self.relay = Relay(target, environment | variables)
        except OSError:
            self.remove_report()
            raise

    def remove_report(self) -> None:
        if self.folder:
            with suppress(OSError):
                os.chmod(self.report, 0o600)  # Windows removes no read-only file
            scratch.remove(self.folder)
