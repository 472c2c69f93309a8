"""Draws a sequence of OpenCL calls from a seed.

A step is a list: the name of a method in player.py, and its arguments. Programs are named p0, p1,
and so on, and kernels k0, k1. The player skips a step whose object does not exist, so any part of
a sequence is a sequence too. That lets a failure be shrunk by leaving steps out.
"""

from itertools import count
from random import Random
from typing import NamedTuple

from tools.alike import sources

DOORS = ("layer", "pyopencl")
COLD_RUN_ENDS = ["cold_run_ends"]  # the warm run then has hits and misses, and new sizes
ORDERLY_ENDINGS = ("release_all", "release_all", "release_all", "return", "return", "exit")
ABRUPT_ENDINGS = ("_exit", "kill", "exit_in_a_launch", "exit_in_a_build")


class Sequence(NamedTuple):
    door: str
    steps: list
    ending: str

    def __str__(self):
        steps = (f"{step!r},  # {place}" for place, step in enumerate(self.steps))
        lines = [f"through {self.door}:", *steps, f"ending: {self.ending}"]
        return "\n    ".join(lines)


def drawn(seed, moves=(5, 14)):
    random = Random(seed)
    steps = _Author(random, count()).steps(random.randint(*moves), is_main=True)
    if random.random() < 0.5:
        steps.insert(random.randint(2, len(steps)), COLD_RUN_ENDS)
    endings = ORDERLY_ENDINGS if random.random() < 0.8 else ABRUPT_ENDINGS
    return Sequence(DOORS[seed % 2], steps, random.choice(endings))


class _Author:
    """Writes the steps of one thread. It knows what it has made, but not what has failed."""

    def __init__(self, random, numbers, borrowed=()):
        self._random, self._numbers = random, numbers
        self._programs = {}  # by name: the name of the source
        self._borrowed = dict(borrowed)  # the main thread's programs, which this one only reads
        self._objects, self._kernels = [], []
        self._is_main = False

    def steps(self, length, is_main=False):
        self._is_main = is_main
        weights = {
            self._new_program: 3,
            self._compile_and_link: 2,
            self._build_again: 4,
            self._use: 5,
            self._query: 4,
            self._use_kernel: 5,
            self._retain: 2,
            self._release: 4,
            self._through_a_binary: 1,
            self._threads: 1 * is_main,
            self._edit_header: 1 * is_main,
            self._rare: 1 * is_main,
        }
        steps = self._new_program() if self._chance(0.7) else self._compile_and_link()
        for move in self._random.choices(list(weights), list(weights.values()), k=length):
            steps += move() if self._programs else self._new_program()
        return steps

    def _chance(self, share):
        return self._random.random() < share

    def _recent(self, names):
        """Prefers the latest, so that several steps meet on one object."""
        names = list(names)
        return names[-1] if self._chance(0.5) else self._random.choice(names)

    def _name(self, letter):
        return f"{letter}{next(self._numbers)}"

    def _create(self, text=None):
        # What two threads print cannot be told apart, and PoCL 3 lets their variables be the same.
        counting, printing = ("counting", ["printing"]) if self._is_main else ("floats", [])
        texts = ["plain", "plain", "rich", "rich", "including", "floats", counting, "il", "il"]
        texts += printing
        name = self._name("p")
        self._programs[name] = text = text or self._random.choice(texts)
        if text == "il":
            return name, [["il", name, self._chance(0.3)], *self._constant(name)]
        return name, [["source", name, text]]

    def _constant(self, name):
        is_set = self._programs[name] == "il" and self._chance(0.6)
        return [["constant", name, self._random.choice((42, 43))]] if is_set else []

    def _options(self, name):
        pools = [sources.OPTIONS, sources.RARE_OPTIONS, sources.BAD_OPTIONS]
        options = self._random.choice(self._random.choices(pools, (8, 1.2, 1))[0])
        needed = sources.NEEDED_OPTIONS.get(self._programs[name])
        return f"{options or ''} {needed}".strip() if needed else options

    def _build(self, name):
        return [["build", name, self._options(name), self._chance(0.3)]]

    def _compile(self, name):
        embedded = self._random.choice((None, 10, 20)) if self._programs[name] != "il" else None
        self._objects.append(name)
        return [["compile", name, self._options(name), self._chance(0.3), embedded]]

    def _link(self, inputs, options):
        name = self._name("p")
        self._programs[name] = self._programs[inputs[0]]
        return name, [["link", name, inputs, options, self._chance(0.3)]]

    def _new_program(self):
        name, steps = self._create()
        return steps + self._build(name) + (self._use(name) if self._chance(0.7) else [])

    def _compile_and_link(self):
        inputs, steps = [name for name in self._objects[-1:] if name in self._programs], []
        if not inputs or self._chance(0.5):
            inputs = []
            for text in ("calling", "function") if self._chance(0.3) else (None,):
                name, created = self._create(text)
                inputs.append(name)
                steps += created + self._compile(name)
        if self._chance(0.25):
            library, linking = self._link(inputs[-1:], sources.LIBRARY)
            inputs, steps = [*inputs[:-1], library], steps + linking
        name, linking = self._link(inputs, self._random.choice(sources.LINK_OPTIONS))
        return steps + linking + self._use(name)

    def _build_again(self):
        name = self._recent(self._programs)
        steps = self._constant(name)
        if self._chance(0.5):  # most drivers refuse a program that has kernels
            steps += [["release", kernel] for kernel in self._kernels]
            self._kernels = []
        steps += self._compile(name) if self._chance(0.2) else self._build(name)
        return steps + (self._use(name) if self._chance(0.6) else [["query", name]])

    def _use(self, name=None):
        readable = self._borrowed | self._programs
        name, kernel = name or self._recent(readable), self._name("k")
        if name in self._borrowed and readable[name] in ("counting", "printing"):
            return []
        function = self._random.choice(sources.KERNELS.get(readable[name], ["k"]))
        self._kernels.append(kernel)
        how = "all_kernels" if self._chance(0.2) else "kernel"
        return [[how, kernel, name, function], self._launch(kernel)]

    def _launch(self, kernel):
        items, group = self._random.choice(((4, 4), (8, 4), (8, 4), (6, 2), (6, None), (6, 4)))
        return ["launch", kernel, items, group, self._is_main and self._chance(0.15)]

    def _query(self):
        return [["query", self._recent(self._borrowed | self._programs)]]

    def _use_kernel(self):
        if not self._kernels:
            return self._use()
        kernel = self._recent(self._kernels)
        return [self._launch(kernel) if self._chance(0.4) else ["about", kernel]]

    def _retain(self):
        if not self._kernels or self._chance(0.25):
            original, name = self._recent(self._programs), self._name("p")
            self._programs[name] = self._programs[original]
            return [["retain", name, original]]
        original = self._recent(self._kernels)
        if self._chance(0.4):
            name = self._name("p")
            self._programs[name] = "plain"
            return [["program_of", name, original], ["query", name]]
        self._kernels.append(name := self._name("k"))
        steps = [["clone" if self._chance(0.7) else "retain", name, original]]
        if self._chance(0.5):
            self._kernels.remove(original)
            steps.append(["release", original])
        return steps

    def _release(self):
        name = self._recent(
            self._kernels if self._kernels and self._chance(0.5) else self._programs
        )
        if name in self._kernels:
            self._kernels.remove(name)
        else:
            del self._programs[name]
        return [["release", name]]

    def _through_a_binary(self):
        original, name = self._recent(self._programs), self._name("p")
        self._programs[name] = self._programs[original]
        return [["binary", name, original], ["build", name, None, False], *self._use(name)]

    def _threads(self):
        """Two threads often make the same builds, so that they meet at one key."""
        seeds = [self._random.random() for _ in range(2)]
        seeds = seeds[:1] * 2 if self._chance(0.6) else seeds
        authors = [_Author(Random(seed), self._numbers, self._programs) for seed in seeds]
        return [["together", *(author.steps(2) for author in authors)]]

    def _edit_header(self):
        """Earlier programs with that header are not used again; docs/guarantees.md says why."""
        self._programs = {
            name: text for name, text in self._programs.items() if text != "including"
        }
        name, steps = self._create("including")
        steps += self._build(name)
        steps += [*self._use(name), ["release", self._kernels.pop()]]
        steps.append(["edit_header", self._random.choice((2, 2, 3))])
        if self._chance(0.5):
            del self._programs[name]
            name, created = self._create("including")
            steps += created
        steps.append(["build", name, self._random.choice(("-I inc", "-DV=1 -I inc")), False])
        return steps + self._use(name)

    def _rare(self):
        name = self._recent(self._programs)
        return [self._random.choice((["unload_compiler"], ["misuse", name], ["finish"]))]
