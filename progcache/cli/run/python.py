"""Chooses the Python for a script: ours, or the one that the user's shell would start."""

from __future__ import annotations

import os
import sys

from progcache.cli.terminal import say


def for_script(words: list[str], shebang: list[str]) -> str:
    """The preferred Python, unless it lacks an import and the other has all that it has."""
    ours, theirs = sys.executable, other_on_path()
    if is_a_tool() and (named := named_in(shebang)):
        theirs = named
    if not theirs:
        return ours
    from progcache.cli.run import needs

    wanted = needs.of_script(words)
    ours_lacks = needs.lacking_here(wanted)
    # Whoever writes `.venv/bin/progcache` or `python -m progcache` has named a Python.
    is_on_path = os.path.dirname(sys.argv[0]) in filter(None, path_folders())
    if not is_a_tool() and not is_on_path:
        return theirs if ours_lacks and needs.lacking_in(theirs, wanted) < ours_lacks else ours
    if ours_lacks == wanted:  # theirs cannot lack more, so we need not ask it
        return theirs
    theirs_lacks = needs.lacking_in(theirs, wanted)
    if not ours_lacks < theirs_lacks:
        return theirs
    missing = ", ".join(sorted(theirs_lacks - ours_lacks))
    say(f"{theirs} lacks {missing}, so the script runs in progcache's own Python")
    return ours


def other_on_path() -> str:
    """The first Python on PATH, if it is another environment's. For a tool, any Python counts."""
    names = ("python.exe",) if os.name == "nt" else ("python3", "python")
    # Windows has a stand-in for Python in WindowsApps, which only opens its shop.
    folders = (each for each in path_folders() if os.path.isabs(each) and "WindowsApps" not in each)
    paths = (os.path.join(folder, name) for folder in folders for name in names)
    python = next(filter(os.path.isfile, paths), "")
    if not python or os.path.dirname(python) == os.path.dirname(sys.executable):
        return ""
    if prefix := _environment_of(python):
        return "" if os.path.samefile(prefix, sys.prefix) else python
    return python if is_a_tool() else ""


def named_in(shebang: list[str]) -> str:
    """The Python that a #! line names by its path, if that is there."""
    is_python = shebang and "python" in os.path.basename(shebang[0])
    return shebang[0] if is_python and os.path.exists(shebang[0]) else ""


def is_scripts_own(python: str, script: str) -> bool:
    """Whether this is the Python of an environment, or lies in the script's folder."""
    beside = os.path.realpath(os.path.dirname(python)) == os.path.dirname(os.path.realpath(script))
    return beside or bool(_environment_of(python))


def path_folders() -> list[str]:
    return os.environ.get("PATH", os.defpath).split(os.pathsep)


def is_a_tool() -> bool:
    """Whether uv or pipx has given progcache an environment of its own."""
    return _has_one_of(sys.prefix, "uv-receipt.toml", "pipx_metadata.json")


def _environment_of(python: str) -> str:
    prefixes = (folder := os.path.dirname(python), os.path.dirname(folder))
    return next((each for each in prefixes if _has_one_of(each, "pyvenv.cfg", "conda-meta")), "")


def _has_one_of(folder: str, *names: str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in names)
