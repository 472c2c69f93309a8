"""Installs the hook once pyopencl is imported. `run` and `enable` make each Python run this file.

That Python may be old, or lack our dependencies. The folder that holds progcache is never added to
its `sys.path`. Each import here, even of `__future__`, would slow every start.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_DEPENDENCIES = ("alembic", "platformdirs", "psutil", "sqlalchemy", "xxhash")


def wait_for_pyopencl() -> None:
    path = os.path.join(_PACKAGE, "system", "imports.py")
    module = type(sys)("progcache_imports")
    module.__file__ = path
    SourceFileLoader(module.__name__, path).exec_module(module)
    module.after_import("pyopencl", __name__ + ":_turn_on")


class OurPackage:
    """An import finder for this copy of progcache. It finds nothing if this Python can't run it."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "progcache" or sys.version_info < (3, 10):
            return None
        usable = all(map(PathFinder.find_spec, _DEPENDENCIES))
        return PathFinder.find_spec(name, [os.path.dirname(_PACKAGE)]) if usable else None


def _turn_on() -> None:
    if sys.path[:1] == [os.devnull] or not os.path.exists(__file__):
        return  # progcache started this process (`system/processes.py`), or has been uninstalled
    if "progcache" not in sys.modules and not OurPackage.find_spec("progcache"):
        sys.modules["pyopencl"].Context.cache_dir = _OffUnderTheLayer()
        return
    import progcache

    try:
        progcache.install()
    except (progcache.Error, ImportError) as error:
        sys.stderr.write(f"progcache: {error}; carrying on without the cache\n")
        from progcache.system import report

        report.step_aside(str(error))


class _OffUnderTheLayer:
    """Turns off pyopencl's cache under the layer, since it adds a random line to each source."""

    def __get__(self, context: object, owner: object = None) -> "bool | None":
        try:
            with open("/proc/self/maps", "rb") as maps:
                return False if b"/libprogcache_layer.so" in maps.read() else None
        except OSError:
            return None
