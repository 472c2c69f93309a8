"""The files of `progcache enable`, which make every start of one Python wait for pyopencl."""

from __future__ import annotations

import ast
import os
import re
import site
import sysconfig
from importlib.util import cache_from_source

from progcache.cli.run import BOOT
from progcache.errors import Error
from progcache.system.files import Draft, content_of

_BOOT_FILE = os.path.join(BOOT, "progcache_boot.py")
# `enable` writes a module, and two files that make Python call it. Python reads the .start file
# from 3.15, and ignores the import in the .pth file from 3.18.
_MODULE, _PTH, _START = "progcache_enabled.py", "progcache-enabled.pth", "progcache-enabled.start"
# It imports only the boot file, since importing the package would slow down every start of Python.
_MODULE_TEXT = """\
# `progcache enable` wrote this file, and `progcache disable` removes it.
import os
import sys

BOOT = {}


def start():
    if "progcache_boot" not in sys.modules and os.path.exists(BOOT):
        sys.path.insert(0, os.path.dirname(BOOT))
        try:
            import progcache_boot
        finally:
            del sys.path[0]
        progcache_boot.wait_for_pyopencl()
"""


def enable() -> None:
    for name, text in (
        (_MODULE, _MODULE_TEXT.format(ascii(_BOOT_FILE))),
        (_PTH, "import progcache_enabled; progcache_enabled.start()\n"),
        (_START, "progcache_enabled:start\n"),
    ):
        path = os.path.join(_folders()[0], name)
        try:
            with Draft(path) as draft:  # a Python that starts meanwhile must not read half a file
                draft.write(text.encode("ascii"))
                os.chmod(draft.path, 0o644)
                draft.put_in_place()
        except OSError as error:
            raise Error(
                f"cannot write {path}: {error.strerror}; ask the environment's owner, "
                'or use `eval "$(progcache env)"`'
            ) from None


def disable() -> None:
    for path in _existing(_START, _PTH, _MODULE, cache_from_source(_MODULE)):
        try:
            os.unlink(path)
        except OSError as error:
            raise Error(
                f"cannot remove {path}: {error.strerror}; ask the environment's owner, "
                "or set PROGCACHE_DISABLE=1"
            ) from None


def is_enabled() -> bool:
    """Whether the files name this installation. Those for a moved installation do nothing."""
    boot = ascii(_BOOT_FILE).encode()  # a .pth file may hold the path itself
    return any(boot in content_of(path) for path in _existing(_MODULE, _PTH))


def stale_file() -> str | None:
    for path in _existing(_MODULE):
        named = re.search(rb"(?m)^BOOT = (['\"].*['\"])\r?$", content_of(path))
        if not named or not os.path.exists(ast.literal_eval(named[1].decode())):
            return path
    return None


def path_file() -> str:
    return os.path.join(_folders()[0], _PTH)


def _folders() -> list[str]:
    """Where the files may be. `enable` writes to the first, where progcache is installed."""
    folders = [sysconfig.get_path("purelib")]
    if site.ENABLE_USER_SITE and (own := site.getusersitepackages()):
        return [own, *folders] if _BOOT_FILE.startswith(own + os.sep) else [*folders, own]
    return folders


def _existing(*names: str) -> list[str]:
    paths = (os.path.join(folder, name) for folder in _folders() for name in names)
    return list(filter(os.path.exists, paths))
