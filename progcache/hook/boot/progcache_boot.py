"""Installs the hook once pyopencl is imported. `run` and `enable` make each Python run this file.

That Python may be old, or lack our dependencies. The folder that holds progcache is never added to
its `sys.path`. Each import here, even of `__future__`, would slow every start.
"""

import os
import sys

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_IMPORTS = os.path.join(_PACKAGE, "system", "imports.py")
# What a build and the worker import. Only commands, migrations and signing need the others.
_DEPENDENCIES = ("platformdirs", "psutil", "xxhash")
_TOML_READER = ("tomli",) if sys.version_info < (3, 11) else ()
_NOT_CACHED = "progcache: nothing is cached in {}; install progcache with that Python\n"


def _is_off() -> bool:
    """The words are those of `settings/parsers.py`, which this file cannot import."""
    return os.getenv("PROGCACHE_DISABLE", "").strip().lower() in ("1", "yes", "y", "true", "on")


def wait_for_pyopencl() -> None:
    if _is_off() and "_PROGCACHE_REPORT" not in os.environ:  # else `run` must be told
        return
    if "_PROGCACHE_REPORT" in os.environ:
        import atexit

        atexit.register(report_loaders, os.environ["_PROGCACHE_REPORT"])
    if "pyopencl" in sys.modules:
        _turn_on()
    else:
        sys.meta_path.insert(0, _FirstImportOfPyopencl())  # type: ignore[arg-type]


def report_loaders(report: str) -> None:
    """Tells `run` this process's loaders and layers. A wheel may bring a loader that is too old."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            paths = {os.fsdecode(line[line.find(b"/") : -1]) for line in maps}
        found = [path for path in paths if "/libOpenCL" in path or "/libprogcache_" in path]
        if found:
            import json

            with open(os.open(report, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
                file.write(json.dumps({"loaded": found}).encode() + b"\n")
    except OSError:  # this is not Linux, or `run` has ended
        pass


class _FirstImportOfPyopencl:
    """An import finder that does nothing until pyopencl is wanted. Then it calls `after_import`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "pyopencl" or not os.path.exists(_IMPORTS):  # we may have been uninstalled
            return None
        from importlib.machinery import SourceFileLoader

        module = type(sys)("progcache_imports")
        module.__file__ = _IMPORTS
        SourceFileLoader(module.__name__, _IMPORTS).exec_module(module)
        sys.meta_path.remove(self)  # type: ignore[arg-type]
        module.after_import(name, __name__ + ":_turn_on")
        (added,) = (each for each in sys.meta_path if isinstance(each, module.Watcher))
        return added.find_spec(name, None)


class OurPackage:
    """An import finder for this copy of progcache. It finds nothing if this Python can't run it."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name != "progcache" or sys.version_info < (3, 10):
            return None
        from importlib.machinery import PathFinder

        usable = all(map(PathFinder.find_spec, _DEPENDENCIES + _TOML_READER))
        return PathFinder.find_spec(name, [os.path.dirname(_PACKAGE)]) if usable else None


def _turn_on() -> None:
    if sys.path[:1] == [os.devnull] or "progcache.cli.arguments" in sys.modules:
        return  # progcache started this process (see `system/processes.py`), or it is a command
    if "progcache" not in sys.modules and not OurPackage.find_spec("progcache"):
        if _is_off():
            return
        if "libprogcache_layer" not in os.getenv("OPENCL_LAYERS", "") and sys.stderr:
            sys.stderr.write(_NOT_CACHED.format(sys.executable))
        leave_to_the_layer()
        return
    try:
        _install()
    except ImportError as error:  # our installation is broken, which must not break pyopencl
        if sys.stderr and not _is_off():
            sys.stderr.write(f"progcache: {error}; carrying on without the cache\n")


def _install() -> None:
    import progcache
    from progcache import settings
    from progcache.system import report
    from progcache.system.environment import is_layer_on, other_layers
    from progcache.unpatched import current_variables

    chosen = settings.load_valid(trusted_keys=())
    if chosen.disabled:
        report.step_aside(chosen.why_disabled)
        return
    # Another layer lies beneath the hook, and may change a build. Ours lies beneath that one.
    variables = current_variables()
    if is_layer_on(variables) and other_layers(variables):
        leave_to_the_layer()
        return
    try:
        progcache.install()
    except (progcache.Error, ImportError) as error:
        report.step_aside(str(error))
        from progcache.core.log import WARNING, Log

        Log(chosen).write(WARNING, f"{error}; carrying on without the cache")


def leave_to_the_layer() -> None:
    if not _is_off():
        sys.modules["pyopencl._cl"].Context.cache_dir = _OffUnderTheLayer()


class _OffUnderTheLayer:
    """Turns off pyopencl's own cache under the layer, which would otherwise see only binaries."""

    def __get__(self, context: object, owner: object = None) -> "bool | None":
        try:
            with open("/proc/self/maps", "rb") as maps:
                return False if b"/libprogcache_layer.so" in maps.read() else None
        except OSError:
            return None
