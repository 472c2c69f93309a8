"""Finds the packages that a script imports, and which of them a Python lacks."""

from __future__ import annotations

import ast
import os
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import PathFinder

from progcache import limits
from progcache.system.files import content_of

_LIST_MISSING = (
    "import importlib.util, sys; del sys.path[0]; "
    "print('missing', *(n for n in sys.argv[1:] if not importlib.util.find_spec(n)))"
)


def lacking_here(names: set[str]) -> set[str]:
    return {name for name in names if not _is_here(name)}


def _is_here(name: str) -> bool:
    # An editable install has a finder of its own. sys.path[0] is our command's folder.
    others = (each for each in sys.meta_path if each is not PathFinder)
    return bool(PathFinder.find_spec(name, sys.path[1:])) or any(
        finder.find_spec(name, None) for finder in others if hasattr(finder, "find_spec")
    )


def lacking_in(python: str, names: set[str]) -> set[str]:
    """Starts that Python only if its environment's folder does not show every name."""
    library = os.path.join(os.path.dirname(os.path.dirname(python)), "lib")
    versions = os.listdir(library) if os.path.isdir(library) else []
    sites = [os.path.join(library, v, "site-packages") for v in versions if v.startswith("python")]
    if all(PathFinder.find_spec(name, sites) for name in names):
        return set()
    import subprocess

    try:
        said = subprocess.run(
            [python, "-c", _LIST_MISSING, *names],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=limits.PYTHON_ANSWER_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return names
    _, has_answered, missing = os.fsdecode(said).rpartition("missing")
    return names.intersection(missing.split()) if has_answered else names


def of_script(words: list[str]) -> set[str]:
    """The packages that the script, and the modules beside it, need from the environment."""
    if words[0].startswith("-m"):
        folder, names = os.getcwd(), [(words[0][2:] or words[1]).partition(".")[0]]
    else:
        script = os.path.join(words[0], "__main__.py") if os.path.isdir(words[0]) else words[0]
        folder, names = os.path.dirname(os.path.realpath(script)), list(_imports_in(script))
    seen, wanted = set(sys.stdlib_module_names), set()
    while names:
        if (name := names.pop()) in seen:
            continue
        seen.add(name)
        if not (beside := PathFinder.find_spec(name, [folder])):
            wanted.add(name)
            continue
        files = [beside.origin or ""]
        for package in beside.submodule_search_locations or ():
            if not os.access(package, os.R_OK):
                continue
            files += [os.path.join(package, each) for each in os.listdir(package)]
        for file in {each for each in files if each.endswith(".py")}:
            names += _imports_in(file)
    return wanted


def _imports_in(file: str) -> Iterator[str]:
    """Leaves out those under `try`, which a script may do without. A pipe is not read."""
    text = content_of(file, limits.SOURCE_BYTES) if os.path.isfile(file) else b""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes: list[ast.AST] = [ast.parse(text)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # it may be for a newer Python
        return
    while nodes:
        if isinstance(node := nodes.pop(), ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
        elif not (isinstance(node, ast.Try) and node.handlers):
            nodes += (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.stmt))
