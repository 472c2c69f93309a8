"""Calling a function once a module has been imported, and the import path for our own processes.

`hook/boot/progcache_boot.py` loads this file on its own, perhaps in a Python as old as 3.7. So it
imports nothing else of ours, and its annotations are quoted.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_PACKAGE = sys.modules.get("progcache")
_TEST_TOOLS = ("pyfakefs", "pytest", "unittest.mock", "mock")
_module_count = 0


def after_import(name: str, function: str) -> None:
    """Calls a function once the module `name` is imported, or at once if it already is.

    The function is given as "module:function", because its module may itself import `name`.
    """
    if name in sys.modules:
        _call(function)
        return
    for finder in sys.meta_path:
        if isinstance(finder, Watcher) and finder.name == name:
            finder.functions.append(function)
            return
    is_first_taken = "pyfakefs" in type(sys.meta_path[0]).__module__  # it ends with a `pop(0)`
    sys.meta_path.insert(1 if is_first_taken else 0, Watcher(name, function))


def restore_our_modules() -> None:
    """Lists our modules again if a test has dropped them from `sys.modules`, as pyfakefs does.

    Otherwise a late import would load them a second time, with other classes and other state.
    """
    global _module_count
    is_ours = sys.modules.get("progcache", _PACKAGE) is _PACKAGE
    is_a_test = any(map(sys.modules.get, _TEST_TOOLS))  # else a hit need not pay for the search
    if _PACKAGE and is_ours and is_a_test and len(sys.modules) != _module_count:
        modules = [_PACKAGE]
        for module in modules:
            sys.modules.setdefault(module.__name__, module)
            if not hasattr(module, "__path__"):
                continue
            for name, member in list(vars(module).items()):
                if type(member) is ModuleType and member.__name__ == f"{module.__name__}.{name}":
                    modules.append(member)
        _module_count = len(sys.modules)


def import_path(with_users_folder: bool = True) -> str:
    """The import path for our own processes.

    The standard library is first and the user's folder last, so a user's file shadows no library.
    """
    first = sys.path[:1]  # the script's folder, or the working directory
    has_none = sys.flags.isolated or getattr(sys.flags, "safe_path", False)  # as with -I and -P
    users = first if with_users_folder or has_none else []
    paths = sys.path if first == [_ROOT] else [*sys.path[1:], _ROOT, *users]
    usable = (path for path in paths if isinstance(path, str) and os.path.isabs(path))
    return os.pathsep.join(sorted(dict.fromkeys(usable), key=_is_standard, reverse=True))


def _is_standard(path: str) -> bool:
    library = os.path.dirname(getattr(os, "__file__", ""))
    return path == library or os.path.basename(path) in ("lib-dynload", "DLLs")


def _call(function: str) -> None:
    module, _, name = function.partition(":")
    restore_our_modules()
    getattr(import_module(module), name)()


class Watcher:
    """An import finder. It lets the other finders find the module, and wraps their loader."""

    def __init__(self, name: str, function: str) -> None:
        self.name, self.functions = name, [function]

    def find_spec(
        self, name: str, path: object = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != self.name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, None, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            vars(spec)["loader"] = _Loader(spec, self)
        return spec


class _Loader:
    """Stands in for a module's loader until the module has run."""

    def __init__(self, spec: ModuleSpec, watcher: Watcher) -> None:
        self._spec, self._loader, self._watcher = spec, spec.loader, watcher

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        if self._watcher in sys.meta_path:
            sys.meta_path.remove(self._watcher)
            for function in self._watcher.functions:
                _call(function)
