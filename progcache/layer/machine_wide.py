"""The two files of `enable --system`, by which every program of the machine loads the layer.

One is an .icd file, so that every loader takes the layer for a driver. The other tells the layer
how to start its helper; c/helper/installation.c reads it. Both name this installation, and nothing
is copied. So an upgrade in place needs no step, and loaders pass over a library that has gone.
"""

from __future__ import annotations

import compileall
import os
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from progcache import layer, limits
from progcache.errors import Error
from progcache.system.environment import (
    MACHINE_FILE,
    MACHINE_ICD,
    is_boot_folder,
    machine_wide_layer,
)
from progcache.system.files import Draft, content_of
from progcache.system.imports import import_path
from progcache.system.users import may_be_written_by_others

FILES = (MACHINE_ICD, MACHINE_FILE)
_COMMENT = "# `progcache enable --system` wrote this file, and `disable --system` removes it."
# It starts as the helper does, and prints which files it has mapped.
_PROBE = (
    "import sys; sys.path[:] = sys.argv[1].split(':'); "
    "import progcache.layer.helper, progcache.core.miss; "
    "sys.stdout.buffer.write(open('/proc/self/maps', 'rb').read())"
)


class Installation(NamedTuple):
    """What the layer needs in order to work, whether the files or the variables name it."""

    library: str
    python: str
    imports: str

    def tried(self, variables: dict[str, str]) -> list[str]:
        """Starts this Python as the layer would. Returns its libraries, or raises an Error."""
        try:
            done = subprocess.run(
                [self.python, "-I", "-S", "-c", _PROBE, self.imports],
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=limits.PROBE_SECONDS,
            )
        except OSError as error:
            raise Error(f"{self.python} cannot be run: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise Error(f"{self.python} does not start") from None
        if done.returncode:
            last = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
            raise Error(f"{self.python} cannot import progcache: {last or 'it crashes'}")
        paths = {"/" + line.partition(" /")[2] for line in os.fsdecode(done.stdout).splitlines()}
        return sorted(filter(os.path.isfile, paths))

    def code(self) -> list[str]:
        """The files and folders from which every user's programs would run code."""
        beside = os.path.dirname(self.python)
        settings = (os.path.join(each, "pyvenv.cfg") for each in (beside, os.path.dirname(beside)))
        paths = [self.library, self.python, *settings, *self.imports.split(":"), *self.tried({})]
        return list(filter(os.path.lexists, paths))


def in_force() -> Installation | None:
    """What the files name, with "" for each part that is missing. None if there is no .icd file."""
    if not os.path.lexists(MACHINE_ICD):
        return None
    library, lines = machine_wide_layer(), os.fsdecode(content_of(MACHINE_FILE)).split("\n")
    if len(lines) < 3 or lines[1] != library:
        return Installation(library, "", "")
    return Installation(library, lines[2], lines[3] if len(lines) > 3 else "")


def enable() -> str | None:
    """Writes the files. Returns a path of this installation that others cannot read, or None."""
    ours = _this_installation()
    _check_is_root()
    code = ours.code()
    check_only_root_may_write(code)
    # Other users cannot save the compiled modules, and would compile them at every start.
    compileall.compile_dir(os.path.dirname(os.path.dirname(ours.library)), quiet=2)
    before = os.umask(0o022)
    try:
        os.makedirs(os.path.dirname(MACHINE_ICD), exist_ok=True)
        for path, lines in ((MACHINE_FILE, [_COMMENT, *ours]), (MACHINE_ICD, [ours.library])):
            with Draft(path) as draft:  # a program that starts meanwhile must not read half a file
                draft.write(os.fsencode("\n".join(lines) + "\n"), sync=True)
                draft.put_in_place()
    finally:
        os.umask(before)
    return unreadable_among(code)


def disable() -> None:
    for path in filter(os.path.lexists, FILES):
        _check_is_root()
        os.unlink(path)


def check_only_root_may_write(code: Iterable[str]) -> None:
    for path in _with_all_that_matters(code):
        if os.lstat(path).st_uid or (not os.path.islink(path) and may_be_written_by_others(path)):
            raise Error(
                f"a user other than root may write {path}, and so could run code as everyone; "
                "let only root write there, or install progcache elsewhere"
            )


def unreadable_among(code: Iterable[str]) -> str | None:
    for path in (above for each in code for above in _leading_to(each)):
        mode = os.lstat(path).st_mode
        if not mode & (stat.S_IXOTH if stat.S_ISDIR(mode) else stat.S_IROTH):
            return path
    return None


def _this_installation() -> Installation:
    library = layer.library()
    if not library or not layer.can_follow_loaders():
        raise Error("--system needs the layer, on Linux for x86-64 or AArch64; see docs/start.md")
    paths = import_path(with_users_folder=False).split(os.pathsep)
    # Anyone might create a folder that is missing now.
    imports = [path for path in paths if os.path.exists(path) and not is_boot_folder(path)]
    ours = Installation(library, sys.executable, os.pathsep.join(imports))
    if "\n" in "".join(ours) or ":" in library:
        raise Error("progcache's path has a line break or a colon in it; install it elsewhere")
    return ours


def _check_is_root() -> None:
    if os.geteuid():
        raise Error(f"only root may change {MACHINE_ICD}; run this command with sudo")


def _with_all_that_matters(paths: Iterable[str]) -> Iterator[str]:
    """These paths, all that they hold or link to, and the folders above them."""
    waiting, seen, entered = list(paths), set[str](), set[str]()
    while waiting:
        for path in _leading_to(start := waiting.pop()):
            if path not in seen:
                seen.add(path)
                yield path
        if os.path.isdir(start) and (folder := os.path.realpath(start)) not in entered:
            entered.add(folder)
            for entry in os.scandir(folder) if os.access(folder, os.R_OK | os.X_OK) else ():
                if entry.is_file(follow_symlinks=False):
                    yield entry.path
                else:
                    waiting.append(entry.path)


def _leading_to(path: str, links_left: int = 40) -> Iterator[str]:
    """Each folder and link that the system passes on the way to this path, and then its end."""
    here = os.sep
    yield here
    for name in filter(None, path.split(os.sep)):
        step = os.path.normpath(os.path.join(here, name))
        if not os.path.lexists(step):
            return
        yield step
        if os.path.islink(step) and links_left:
            yield from _leading_to(os.path.join(here, os.readlink(step)), links_left - 1)
            step = os.path.realpath(step)
        here = step
