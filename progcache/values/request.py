"""A build request, and how a program without a name is named after one of its kernels."""

import re
from typing import Literal, NamedTuple

Step = Literal["build", "compile", "link"]
Kind = Literal["text", "spir", "spirv", "objects", "binary", "builtin"]
Files = tuple[tuple[str, bytes], ...]

NO_KERNEL = "(no kernel)"  # the name of a program in which no kernel was found
# The module of programs built through the hook or the layer, so that all callers share entries.
ANY_CALLER = "__main__"
_HALIDES_PLACEHOLDER = "_at_least_one_kernel"  # an empty kernel that begins each of its programs


class BuildRequest(NamedTuple):
    """What to build. It names no context or device, so it can be stored and built elsewhere."""

    module: str
    name: str
    step: Step
    kind: Kind
    code: bytes
    options: bytes  # as the driver gets them
    code_hash: str | None = None
    constants: tuple[tuple[int, bytes], ...] = ()
    headers: Files = ()  # the embedded headers of a compile step
    staged: tuple[tuple[str, Files], ...] = ()  # include directories that progcache wrote to disk
    inputs: tuple["BuildRequest", ...] = ()  # the objects and libraries of a link
    argument_info: bool = False  # ask for argument info if the driver hides it; not in the key
    caller: str = ""  # shown in place of ANY_CALLER; not in the key
    null_options: bool = False  # a native program gave NULL for the options; see `for_devices`
    # For each part of the code: its file, or "" if it is from memory, and the line where it starts.
    parts: tuple[tuple[str, int], ...] = ()

    @property
    def shown_module(self) -> str:
        return self.caller or self.module

    @property
    def label(self) -> str:
        return self.label_given(b"")

    def label_given(self, kernels: bytes) -> str:
        return f"{self.shown_module}/{self.shown_name(kernels)}"

    def shown_name(self, kernels: bytes) -> str:
        """The user's name for the program, or else one of `kernels`, which are joined by ";".

        Under the hook and the layer, `name` is only a guess from the text, made for the key.
        """
        if not self.caller:
            return self.name
        names = [name for name in kernels.decode("utf-8", "replace").split(";") if name]
        names = [name for name in names if name != _HALIDES_PLACEHOLDER] or names
        if not names and self.name == NO_KERNEL:  # a driver lists no kernels for an object
            found = re.search(rb"(?i)kernel\w{0,40}\s+void\s+(\w{1,200})\s*\(", self.code)
            return found[1].decode() if found else NO_KERNEL
        if self.name in names or not names:
            return _demangled(self.name)
        return min(map(_demangled, names), key=lambda name: name.startswith("__"))

    def language_has_variables(self, added: bytes, but_in: bytes) -> bool:
        """Whether some of the code is in a language that allows program-scope variables.

        The default language does not, nor do the versions of OpenCL C whose first digits are in
        `but_in`. `added` are the options that the driver takes from variables.
        """
        if self.kind == "objects":
            return any(each.language_has_variables(added, but_in) for each in self.inputs)
        if self.kind == "spirv":  # an OpVariable, two words, and the class CrossWorkgroup
            return bool(re.search(rb"(?s)\x3b\0[\x04\x05]\0.{8}\x05\0\0\0", self.code))
        later = rb"-cl-std=(?![Cc][Ll][%s]\.)|(?:^|\s)-x" % but_in
        return self.kind != "text" or bool(re.search(later, self.options + b" " + added))

    @property
    def executable(self) -> bool:
        return self.step != "compile" and b"-create-library" not in self.options.split()


class Site(NamedTuple):
    """Where a build was asked for. Each field is empty if it is not known."""

    where: str = ""  # FILE:LINE, or for native code the library or executable
    test: str = ""  # pytest's id of the running test

    @classmethod
    def at(cls, where: str, test_variable: str) -> "Site":
        return cls(where, test_variable.rpartition(" (")[0])  # drops a phase, such as "(call)"

    def without_parameters(self) -> "Site":
        """For what is stored or logged, since a test's parameter may be a password."""
        return self._replace(test=self.test.partition("[")[0])


TEST_VARIABLE = "PYTEST_CURRENT_TEST"


def matches(pattern: str, module: str, name: str) -> bool:
    """Whether a glob over module/name, or a module's bare name, selects this program."""
    from fnmatch import fnmatchcase  # most hits need no pattern

    label = f"{module}/{name}"
    return pattern in ("*", module, label) or fnmatchcase(label, pattern)


def is_excluded(patterns: tuple[str, ...], label: str) -> bool:
    """Letter case does not count here, so that a slip never caches what was to be left out."""
    module, _, name = label.lower().partition("/")
    return any(matches(pattern.lower(), module, name) for pattern in patterns)


def _demangled(name: str) -> str:
    """The last word of a C++ name before its template arguments. SYCL names its kernels so."""
    word, at = name, 0
    while name.startswith("_Z") and (found := re.match(r"[_ZTSNKL]*(\d+)", name[at:])):
        start, at = at + found.end(), at + found.end() + int(found[1])
        word = name[start:at] or word
    return word[:200]


_FUNCTION = re.compile(rb"void\s+(?:__attribute__\s*\(\(.{0,200}?\)\)\s*)?(?!__attr)(\w+)\s*\(")


def first_kernel(code: bytes) -> str:
    for function in _FUNCTION.finditer(code):
        before = code[max(function.start() - 200, 0) : function.start()]
        declaration = before.rpartition(b"}")[2].rpartition(b";")[2].rpartition(b"*/")[2]
        for line in declaration.lower().splitlines():
            words = line.partition(b"#")[0].partition(b"/")[0].split()
            if any(word.rpartition(b"_")[2] == b"kernel" for word in words):
                return function[1][:200].decode()
    return NO_KERNEL


def first_entry_point(il: bytes) -> str:
    words = memoryview(il[: min(len(il), 1 << 16) // 4 * 4]).cast("I")
    at = 5  # skip SPIR-V's header; an instruction's first word holds its length and its opcode
    while at < len(words) and words[at] >> 16:
        if words[at] & 0xFFFF == 15:  # OpEntryPoint: a model, an id, the name
            return il[4 * (at + 3) :][:200].partition(b"\0")[0].decode("utf-8", "replace")
        at += words[at] >> 16
    return NO_KERNEL


def in_bitcode(module: bytes, texts: list[bytes]) -> list[bool]:
    """Whether each text occurs. LLVM writes text at any bit offset, in units of six bits."""
    whole = int.from_bytes(module, "little")
    shifted = [(whole >> bit).to_bytes(len(module), "little") for bit in range(8)]

    def is_there(text: bytes) -> bool:
        units = [unit for byte in text for unit in (0x20 | byte & 0x1F, byte >> 5)]
        bits = sum(unit << 6 * index for index, unit in enumerate(units))
        pattern = bits.to_bytes(len(units), "little")[: 6 * len(units) // 8]
        return any(pattern in each for each in shifted)

    return list(map(is_there, texts))
