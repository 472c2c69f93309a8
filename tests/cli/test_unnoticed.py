"""With flags or without, a program under `run` meets the signals that it would meet alone."""

import fcntl
import os
import pty
import select
import signal
import sys
import termios
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import pytest

from tools.machine import finish, wait_until

RUN = (sys.executable, "-m", "progcache", "run")
# The first way is without `run`, which shows that the test expects the right thing.
WAYS = pytest.mark.parametrize("way", [(), RUN, (*RUN, "--wait")], ids=["plain", "exec", "wait"])
# Prints each signal that it gets. A handler would merge two that come close together.
LISTENER = """
import os, signal, sys
if "own-group" in sys.argv:
    os.setpgid(0, 0)
wanted = {signal.SIGINT, signal.SIGUSR1, signal.SIGWINCH, signal.SIGTERM, signal.SIGRTMIN}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", os.getpid(), flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print("got", int(number), flush=True)
"""


def start(machine, way, *command, **options):
    first, *rest = (*way, *command)
    return machine.start(*rest, python=first, **options)


def among(mask, names):
    """Those of the signals that are in a mask from /proc."""
    return {n for n in names.split() if int(mask, 16) >> (signal.Signals[f"SIG{n}"] - 1) & 1}


def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    return open(writing, "wb")


class Terminal:
    def __init__(self, descriptor):
        self.descriptor, self.shown = descriptor, ""

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def expect(self, text):
        """Returns what was shown before the text."""
        while text not in self.shown:
            assert select.select([self.descriptor], [], [], 60)[0], self.shown
            self.shown += os.read(self.descriptor, 4096).decode(errors="replace")
        before, _, self.shown = self.shown.partition(text)
        return before


@contextmanager
def in_a_terminal(machine, *command):
    ours, theirs = pty.openpty()
    process = start(
        *(machine, (), *command),
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        env={"TERM": "xterm", "PS1": "$ ", "HISTFILE": os.devnull},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(theirs)
    try:
        yield process, Terminal(ours)
    finally:
        process.kill()
        process.wait()
        os.close(ours)


@WAYS
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(on, way, send):
    process = start(on(), way, sys.executable, "-c", LISTENER, start_new_session=True)
    process.stdout.readline()
    for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGWINCH, signal.SIGRTMIN) * 2:
        send(process.pid, number)
        assert process.stdout.readline() == f"got {int(number)}\n"
    send(process.pid, signal.SIGTERM)
    assert process.stdout.read() == "" and finish(process).stderr == ""


@WAYS
def test_a_kill_ends_the_program(on, way):
    process = start(on(), way, sys.executable, "-c", LISTENER)
    process.stdout.readline()
    process.kill()
    assert finish(process, -signal.SIGKILL, timeout=60).stdout == ""  # its pipes have closed


@WAYS
@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("kill -SEGV $$", -signal.SIGSEGV)])
def test_the_status_is_kept_if_the_caller_ignores_its_children(on, way, ending, status):
    def ignore_children():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    finish(start(on(), way, "sh", "-c", ending, preexec_fn=ignore_children), status)


@pytest.mark.parametrize("stream", [closed_pipe, partial(open, "/dev/full", "wb")])
@pytest.mark.parametrize(("ending", "status"), [("exit 0", 3), ("exit 4", 4), ("kill -9 $$", -9)])
def test_the_status_is_kept_if_our_own_messages_cannot_be_written(on, stream, ending, status):
    with stream() as file:
        way = (*RUN, "--summary", "--require-hits")
        finish(start(on(), way, "sh", "-c", ending, stderr=file), status)


@WAYS
@pytest.mark.parametrize("ignored", ["PIPE", "HUP INT", "USR2"])
def test_what_a_shell_ignores_stays_ignored(on, way, ignored):
    script = f"trap '' {ignored}; \"$@\" grep SigIgn /proc/self/status; true"
    shown = on().python("-c", script, "sh", *way, python="sh").stdout
    assert among(shown.split()[1], f"{ignored} PIPE XFSZ") == set(ignored.split())


@WAYS
def test_the_callers_mask_and_ignored_children_reach_the_program(on, way):
    def prepare():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR1])

    look = ("grep", "-E", "Sig(Ign|Blk)", "/proc/self/status")
    words = finish(start(on(), way, *look, preexec_fn=prepare)).stdout.split()
    assert [among(mask, "USR1 CHLD TERM PIPE") for mask in words[1::2]] == [{"USR1"}, {"CHLD"}]


@WAYS
def test_a_pipe_closes_when_the_program_closes_it(on, way):
    reading, writing = os.pipe()
    script = f"import os; os.close(1); os.close({writing}); input()"
    process = start(on(), way, sys.executable, "-c", script, pass_fds=[writing])
    os.close(writing)
    assert (process.stdout.read(), os.read(reading, 1), process.poll()) == ("", b"", None)
    os.close(reading)
    finish(process, stdin="\n")


@WAYS
@pytest.mark.parametrize("group", ["same-group", "own-group"])
def test_in_an_interactive_shell(on, way, group):
    machine = on()
    machine.write("listener.py", LISTENER.replace("while (", "input()\nprint('read')\nwhile ("))
    with in_a_terminal(machine, "bash", "--norc", "-i") as (shell, terminal):
        terminal.type(f"{' '.join(way)} {sys.executable} -u listener.py {group}\n")
        terminal.expect("ready ")
        program = psutil.Process(int(terminal.expect("\r")))
        try:
            (job,) = psutil.Process(shell.pid).children()
            terminal.type("a line\n")
            terminal.expect("read\r")
            for interrupt in (lambda: job.send_signal(2), lambda: terminal.type("\x03")):
                interrupt()
                terminal.expect("got 2")
            terminal.type("\x1a")
            assert "got" not in terminal.expect("Stopped")
            terminal.type("fg\n")
            wait_until(lambda: program.status() != psutil.STATUS_STOPPED)
            terminal.type("\x03")
            terminal.expect("got 2")
            job.terminate()
            terminal.type("echo status $?\n")
            assert "got" not in terminal.expect("status 0")
        finally:
            with suppress(psutil.NoSuchProcess):
                program.kill()


def test_ctrl_c_reaches_a_program_that_has_made_a_group_and_reads_nothing(on):
    machine = on()
    command = (*RUN, "--wait", sys.executable, "-c", LISTENER, "own-group")
    with in_a_terminal(machine, *command) as (process, terminal):
        terminal.expect("ready")
        terminal.type("\x03")
        terminal.expect("got 2")
        process.terminate()
        assert process.wait(60) == 0


def test_a_program_that_a_debugger_stops_and_resumes_still_ends_the_run(on):
    process = start(on(), (*RUN, "--wait"), sys.executable, "-c", LISTENER)
    program = psutil.Process(int(process.stdout.readline().split()[1]))
    program.suspend()
    wait_until(lambda: program.status() == psutil.STATUS_STOPPED)
    program.resume()
    program.terminate()
    assert finish(process, timeout=60).stderr == ""
