"""Stands between the caller and the program on POSIX systems, so that neither notices `run`.

The program starts with the caller's signal mask, ignored signals, descriptors and process group.
A signal sent to `run` is passed on, unless the program has had it too. `run` stops when the program
is suspended, and the program dies if `run` is killed.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

from progcache import limits
from progcache.cli.run.target import Target, to_be_reset

assert sys.platform != "win32"

_ALL = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_FIRST_QUEUED = 32  # two signals with one lower number merge while they are pending
_FOR_THE_TERMINAL = (signal.SIGTTIN, signal.SIGTTOU)


class Relay:
    def __init__(self, target: Target, environment: dict[str, str]) -> None:
        """Starts the program, or raises an OSError."""
        default_signals = to_be_reset()
        self.was_told_to_end = False
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)
        # If SIGCHLD stayed ignored, the program's status would be lost.
        on_child = signal.signal(signal.SIGCHLD, lambda *_: None)
        failure, failing = os.pipe()
        self._program = os.fork()
        if not self._program:
            try:
                signal.signal(signal.SIGCHLD, on_child)
                if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                    signal.signal(signal.SIGINT, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
                target.execute(environment, default_signals)
            except OSError as error:
                os.write(failing, b"%d" % (error.errno or 0))
            finally:
                os._exit(1)
        os.close(failing)
        if number := os.read(failure, 16):  # a successful exec closes the pipe
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
            raise OSError(int(number), os.strerror(int(number)))
        os.close(failure)
        _close_inherited_files()
        self._witness = _Witness(self._program)
        self._is_suspending = False
        self._stopped_by = 0

    def wait(self) -> int:
        """The exit status, or minus the number of the signal that ended the program."""
        while (status := self._reap()) is None:
            self._follow_a_stop()
            if (number := signal.sigwait(_ALL)) != signal.SIGCHLD:
                self._pass_on(number)
        self._witness.dismiss()
        while pending := signal.sigpending():  # these were meant for the program
            signal.sigwait(pending)
        self._move_terminal(self._program, os.getpgrp())
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        return status

    def _reap(self) -> int | None:
        """Reaps all that has ended. As a container's first process, we get its orphans too."""
        while True:
            child, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if not child:
                return None
            if child == self._program:
                if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                    return os.waitstatus_to_exitcode(status)
                self._stopped_by = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else 0

    def _pass_on(self, number: int) -> None:
        self.was_told_to_end |= number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        if number in (signal.SIGTSTP, signal.SIGCONT):
            self._is_suspending = number == signal.SIGTSTP
        is_for_the_group = number != signal.SIGCONT and self._witness.has_had(number)
        # If the signal has come again meanwhile, the witness may have had the two as one.
        while is_for_the_group and number < _FIRST_QUEUED and number in signal.sigpending():
            self._witness.has_had(signal.sigwait([number]))
        with suppress(OSError):
            if self._has_taken_our_place() and (is_for_the_group or number == signal.SIGCONT):
                os.killpg(self._program, number)
            elif not is_for_the_group:
                os.kill(self._program, number)

    def _has_taken_our_place(self) -> bool:
        """Whether the program made a group of its own, which without `run` would be our group."""
        return os.getpgrp() == os.getpid() and os.getpgid(self._program) == self._program

    def _follow_a_stop(self) -> None:
        """Stops as the program did, for the shell to see. A debugger's SIGSTOP is not followed."""
        number = self._stopped_by
        if not number or (number == signal.SIGSTOP and not self._is_suspending):
            return
        self._stopped_by = 0
        if number in _FOR_THE_TERMINAL and self._move_terminal(os.getpid(), self._program):
            os.killpg(self._program, signal.SIGCONT)
        elif signal.SIGCONT not in signal.sigpending():
            os.kill(os.getpid(), number)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            signal.pthread_sigmask(signal.SIG_BLOCK, [number])

    @staticmethod
    def _move_terminal(old_group: int, new_group: int) -> bool:
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            if os.tcgetpgrp(terminal.fileno()) == old_group:
                os.tcsetpgrp(terminal.fileno(), new_group)
                return True
        return False


class _Witness:
    """An idle process in the program's group, since no system tells for whom a signal was meant.

    If the witness has had a signal too, it was sent to the group, and the program has had it.
    """

    def __init__(self, program: int) -> None:
        self._pid = 0
        with suppress(OSError):  # with no process or descriptor to spare, a signal may come twice
            # We keep the end that the witness reads, so that its death raises no SIGPIPE here.
            (questions, self._asking), (self._answers, answering) = os.pipe(), os.pipe()
            self._pid = os.fork()
            if not self._pid:
                try:
                    os.close(self._asking)
                    _testify(questions, answering)
                    os.kill(program, signal.SIGKILL)  # `run` has gone without dismissing us
                finally:
                    os._exit(0)
            os.close(answering)

    def has_had(self, number: int) -> bool:
        if not self._pid:
            return False
        os.write(self._asking, bytes([number]))
        if select.select([self._answers], [], [], limits.WITNESS_SILENCE_SECONDS)[0]:
            return os.read(self._answers, 64)[-1:] == bytes([number])
        return False

    def dismiss(self) -> None:
        with suppress(OSError):
            if self._pid and not os.waitpid(self._pid, os.WNOHANG)[0]:
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)


def _testify(questions: int, answering: int) -> None:
    """Answers with the signal's number if we have had it, else 0. Returns once `run` has gone."""
    while number := os.read(questions, 1):
        if number[0] not in signal.sigpending():
            time.sleep(limits.WITNESS_SECONDS)
        has_had = number[0] in signal.sigpending()
        with suppress(OSError):
            os.write(answering, bytes([signal.sigwait(number) if has_had else 0]))


def _close_inherited_files() -> None:
    """The other end of a pipe must see it close when the program closes it. We keep only stderr."""
    with suppress(OSError):
        null = os.open(os.devnull, os.O_RDWR)
        for number in {*map(int, os.listdir("/dev/fd"))} - {null, 2}:
            with suppress(OSError):
                if os.get_inheritable(number):  # Python makes none of our own files so
                    os.dup2(null, number, inheritable=False)
