"""What `run` is to start: a Python script, or a command as a shell would find it."""

from __future__ import annotations

import errno
import faulthandler
import os

from progcache.cli.run import python
from progcache.errors import BadValue
from progcache.system.files import content_of

_SUFFIXES = (".py", ".pyc", ".pyw", ".pyz", ".zip")
_SIGPIPE, _SIGXFSZ = 13, 25
# These ignore SIGPIPE only if their children are to ignore it too. Python, Node and Rust's programs
# ignore it for themselves alone.
_PASS_IT_ON = b"systemd sh ash bash dash ksh mksh zsh busybox make gmake time timeout flock xargs"
_MACHINE_CODE = (b"\x7fELF", b"MZ\x90", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


class Target:
    def __init__(self, words: list[str], verb: str = "run") -> None:
        """`verb` is our own command, for messages."""
        words = words[1:] if words[:1] == ["--"] else words
        if not words or words == ["-m"]:
            raise BadValue(f"{verb} needs a script or a command, as in `progcache {verb} ./app`")
        self.name = name = words[0]
        if name.startswith("-") and not name.startswith("-m"):
            raise BadValue(f"{verb} has no option {name}; see `progcache {verb} --help`")
        # As under a shell, a file in this folder does not hide a command of the same name.
        is_bare = name == os.path.basename(name) and not name.lower().endswith(_SUFFIXES)
        found = _on_path(name)
        is_command = is_bare and os.path.isabs(found) and os.access(found, os.X_OK)
        self.is_script = name.startswith("-m") or (not is_command and _is_script(name))
        is_tox_module = ["-m", "tox"] in (words[:2], words[1:3])
        self.is_tox = is_tox_module or os.path.basename(name) in ("tox", "tox.exe")
        if not (self.is_script or is_command) and python.named_in(_shebang_of(name)):
            found = os.path.join(os.curdir, name) if name == os.path.basename(name) else name
        self.path = python.for_script(words, _shebang_of(name)) if self.is_script else found
        self.words = [self.path, *words] if self.is_script else words
        if name.lower().endswith(_SUFFIXES) and not os.path.exists(self.path):
            raise BadValue(f"there is no script {name}")

    def execute(self, environment: dict[str, str], default_signals: list[int]) -> None:
        """Makes this process the program, or raises an OSError. It works only on POSIX systems."""
        if not self.path:
            raise FileNotFoundError(errno.ENOENT, self.name)
        # exec leaves an ignored signal ignored, but resets one that has any handler. faulthandler
        # sets one, and importing `signal` instead would take longer than all the rest of `run`.
        for number in default_signals:
            faulthandler.register(number, file=2)
        try:
            os.execve(self.path, self.words, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC or b"\0" in _start_of(self.path):
                raise
        # As a shell does, we take a text file without a #! line for a shell script.
        os.execve("/bin/sh", ["sh", "--", self.path, *self.words[1:]], environment)

    def failure(self, error: OSError) -> tuple[int, str]:
        """Returns the exit status that a shell would give for this failed start, and a message."""
        if not isinstance(error, FileNotFoundError):
            cause = "Is a directory" if os.path.isdir(self.path) else error.strerror
            return 126, f"cannot run {self.name}: {cause}"
        if os.path.exists(self.path):
            return 127, f"cannot run {self.name}: its interpreter is missing"
        message = f"{self.name}: command not found"
        if os.path.isfile(self.name):
            message += f"; to run the file in this folder, use ./{self.name}"
        return 127, message


def to_be_reset() -> list[int]:
    """The signals that Python ignores, and our caller did not.

    Python forgets at its start what it had inherited, so only the parent process can tell us.
    """
    parent, inherited = f"/proc/{os.getppid()}", 0
    try:
        # A script's process bears the script's name, and only root may see what systemd runs.
        name = content_of(f"{parent}/comm").strip()
        if name not in _PASS_IT_ON.split():
            name = os.fsencode(os.path.basename(os.readlink(f"{parent}/exe")))
        if name in _PASS_IT_ON.split():
            inherited = int(content_of(f"{parent}/status").partition(b"SigIgn:")[2][:17], 16)
    except (OSError, ValueError):
        pass
    return [number for number in (_SIGPIPE, _SIGXFSZ) if not inherited >> (number - 1) & 1]


def _on_path(name: str) -> str:
    """Returns the command's path as a shell would find it, or "" if there is none."""
    if os.name != "posix":
        from shutil import which

        return which(name) or ""
    if os.sep in name:
        return name
    paths = (os.path.join(folder or ".", name) for folder in python.path_folders())
    files = list(filter(os.path.isfile, paths))
    return next((path for path in files if os.access(path, os.X_OK)), files[0] if files else "")


def _start_of(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(4096)
    except OSError:
        return b""


def _shebang_of(path: str) -> list[str]:
    start = _start_of(path) if os.path.isfile(path) else b""
    return os.fsdecode(start[2:]).split() if start.startswith(b"#!") else []


def _is_script(path: str) -> bool:
    """Whether `run` chooses a Python for this file. A script may also name its own."""
    if os.path.isdir(path):
        return any(os.path.exists(os.path.join(path, f"__main__.{end}")) for end in ("py", "pyc"))
    if not os.path.isfile(path):  # perhaps a pipe, which can be read only once
        return os.path.exists(path)
    start, executable = _start_of(path), os.access(path, os.X_OK)
    named = path.lower().endswith(_SUFFIXES)
    if start.startswith(b"#!"):
        its_python = python.named_in(_shebang_of(path))
        if executable and its_python and python.is_scripts_own(its_python, path):
            return False
        return named or b"python" in start
    if named or not start or start.startswith(_MACHINE_CODE):
        return named
    if path.lower().endswith((".sh", ".bat", ".cmd", ".exe")):
        return False
    return not executable or start.startswith(b"PK") or _parses_as_python(path)


def _parses_as_python(path: str) -> bool:
    import ast
    import warnings

    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(file.read())
    except (SyntaxError, ValueError):
        return False
    return True
