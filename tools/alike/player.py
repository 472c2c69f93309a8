"""Plays a sequence, and writes one line of JSON for each step: its place, and all that it saw.

It takes the sequence's file, the file to write, "cached" or "plain", and the driver's family.
"""

import ctypes
import json
import os
import re
import signal
import sys
import threading
import time
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

from tools.alike import sources

SKIPPED = "skipped"
_libc = ctypes.CDLL(None)
_family = sys.argv[-1]
# PoCL 5.0 may crash if two threads create programs from SPIR-V at once, also without the cache.
_creating_il = threading.Lock() if _family == "pocl" else nullcontext()


class Player:
    """One thread's objects, by name. `door` makes the calls; see native.py for what it has."""

    def __init__(self, door, transcript, printed, borrowed=()):
        self._door, self._transcript, self._printed = door, transcript, printed
        self._objects = dict(borrowed)
        # By name: the calls that have built the program. Its kernels and aliases share the list.
        self._histories = defaultdict(list)
        self._started = []  # launches that nobody has waited for

    def play(self, steps, prefix=""):
        for place, (what, *arguments) in enumerate(steps):
            try:
                if what == "together":
                    seen = self._together(f"{prefix}{place}.", arguments)
                else:
                    seen = getattr(self, what)(*arguments)
            except _Absent:
                seen = SKIPPED
            self.tell(f"{prefix}{place}", seen)

    def tell(self, place, seen):
        seen = {"result": seen, "callbacks": self._door.take_callbacks()}
        os.write(self._transcript, json.dumps([place, seen]).encode() + b"\n")

    def _get(self, name):
        if name not in self._objects:
            raise _Absent
        return self._objects[name]

    def _keep(self, name, made, same_program_as=None):
        status, thing = made
        if thing is not None:
            self._objects[name] = thing
            self._histories[name] = self._histories[same_program_as or name]
        return status

    def source(self, name, text):
        return self._keep(name, self._door.from_source(sources.TEXTS[text]))

    def il(self, name, by_extension):
        with _creating_il:
            return self._keep(name, self._door.from_il(sources.spirv(), by_extension))

    def binary(self, name, original):
        self._histories[name].append("load")
        return self._keep(name, self._door.from_binary_of(self._get(original)))

    def constant(self, name, value):
        return self._door.set_constant(self._get(name), sources.CONSTANT_ID, value)

    def build(self, name, options, with_callback):
        return self._change("build", name, options, with_callback)

    def compile(self, name, options, with_callback, embedded):
        header = embedded and sources.header(embedded)
        return self._change("compile", name, options, with_callback, header)

    def _change(self, call, name, *arguments):
        """A driver that takes the call in spite of kernels may free their code, so they go."""
        program, history = self._get(name), self._histories[name]
        before = self.finish()  # a launch holds its kernel
        seen = getattr(self._door, call)(program, *arguments)
        if "load" in history:
            self._door.take_callbacks()  # pyopencl warns of the log; see `query`
        if "-59" not in str(seen):
            history.append(call)
            for kernel in [each for each in self._objects if each.startswith("k")]:
                if self._histories[kernel] is history:
                    self.release(kernel)
        return before, seen

    def _with_code(self, name):
        """An object has no kernels. Some drivers hand out the remains of its earlier build."""
        if self._histories[name][-1:] == ["compile"] and "build" in self._histories[name]:
            raise _Absent
        return self._get(name)

    def link(self, name, inputs, options, with_callback):
        programs = list(map(self._get, inputs))
        return self._keep(name, self._door.link(programs, options, with_callback))

    def misuse(self, name):
        return self._door.misuse(self._get(name))

    def query(self, name):
        seen = self._door.about_program(self._get(name))
        if "load" in self._histories[name]:  # PoCL takes that log from its own cache, if it can
            del seen["log"]
        return seen

    def kernel(self, name, program, function):
        return self._keep(name, self._door.kernel(self._with_code(program), function), program)

    def all_kernels(self, name, program, function):
        return self._keep(name, self._door.all_kernels(self._with_code(program), function), program)

    def clone(self, name, original):
        return self._keep(name, self._door.clone(self._get(original)), original)

    def about(self, name):
        kernel, programs = self._get(name), [key for key in self._objects if key.startswith("p")]
        owners = [key for key in programs if self._door.has_kernel(self._objects[key], kernel)]
        return self._door.about_kernel(kernel) | {"programs": " ".join(owners)}

    def program_of(self, name, kernel):
        programs = [self._histories[each] for each in self._objects if each.startswith("p")]
        if _family == "intel" and not any(each is self._histories[kernel] for each in programs):
            raise _Absent  # its kernels do not count among a program's references
        return self._keep(name, self._door.program_of(self._get(kernel)), kernel)

    def retain(self, name, original):
        made = self._door.retain(self._get(original), name.startswith("k"))
        return self._keep(name, made, original)

    def release(self, name):
        self._get(name)
        return self._door.release(self._objects.pop(name), name.startswith("k"))

    def launch(self, name, items, group, goes_on):
        if os.getenv("PROGCACHE_TEST_COMPUTES_NOTHING"):
            raise _Absent
        kernel, before = self._get(name), self.finish()  # two launches may count the same variable
        status, results = self._door.launch(kernel, items, group)
        if results:
            self._started.append(results)
        return before, status, None if goes_on else self.finish()

    def finish(self):
        found = [results() for results in self._started]
        self._started.clear()
        if not found or not self._printed:
            return found
        _libc.fflush(None)
        return found, sorted(re.findall(r"printed \d+", self._printed.read()))

    def edit_header(self, number):
        Path(sources.HEADER).write_text(sources.header(number))

    def unload_compiler(self):
        return self._door.unload_compiler()

    def cold_run_ends(self):
        """The cold run gets only the steps before this one."""

    def _together(self, prefix, lists):
        def play(number, steps):
            player = Player(self._door, self._transcript, None, self._objects)
            player._histories |= self._histories
            player.play(steps, f"{prefix}{number}.")
            player.release_all(but=self._objects)

        before = self.finish()
        threads = [threading.Thread(target=play, args=each) for each in enumerate(lists)]
        for thread in threads:
            thread.start()
            if _family == "oclgrind":  # it mostly crashes if two threads build at once
                thread.join()
        for thread in threads:
            thread.join()
        return before

    def release_all(self, but=()):
        for name in [name for name in self._objects if name not in but]:
            self.release(name)

    def end(self, how):
        """Only `release_all` gives anything back. The others leave every object as it is."""
        if how == "release_all":  # the context goes while a launch may be running
            self.release_all()
            self.tell("end", self._door.release_context(self.finish))
            return
        self.finish()
        self.tell("end", how)
        kernels = [name for name in self._objects if name.startswith("k")]
        if how == "exit_in_a_launch" and kernels:
            self.launch(kernels[-1], 12, 4, goes_on=True)
        elif how == "exit_in_a_build":
            _, program = self._door.from_source(sources.TEXTS["plain"])
            build = (program, "-DV=1", False)
            threading.Thread(target=self._door.build, args=build, daemon=True).start()
            time.sleep(0.02)
        elif how == "exit":
            _libc.exit(0)
        elif how == "_exit":
            os._exit(0)
        elif how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)


class _Absent(Exception):
    """The step that should have made an object failed, or was left out."""


def main(path, transcript, run):
    door, steps, ending = json.loads(Path(path).read_text())
    if door == "layer":
        from tools.alike.native import Door
    else:
        from tools.alike.hooked import Door

        if run != "plain":
            import progcache

            progcache.install()
    threading.excepthook = lambda failure: (sys.excepthook(*failure[:3]), os._exit(1))
    Path(sources.HEADER).parent.mkdir(exist_ok=True)
    writing = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
    os.dup2(os.open(f"{transcript}.printed", writing), 1)
    with open(f"{transcript}.printed", errors="replace") as printed:
        player = Player(Door(), os.open(transcript, writing), printed)
        player.edit_header(1)
        player.play(steps)
        player.end(ending)
    return player  # so that its objects live until the process ends


if __name__ == "__main__":
    _player = main(*sys.argv[1:4])
