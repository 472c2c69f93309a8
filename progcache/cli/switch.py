"""Turning the cache on without `run`: `enable` and `disable` for this Python, `env` for a shell."""

from __future__ import annotations

import os
import shlex
import site
import sys
import sysconfig
from argparse import Namespace

from progcache.cli import OK, output, say
from progcache.cli.run import BOOT, door_variables, settled_paths
from progcache.errors import BadValue, Error
from progcache.system.files import Draft

_NAME = "progcache-enabled.pth"
# The .pth line imports only the boot file, since importing the package would slow down every
# start of Python. `site` may run the line twice.
_LINE = "import os, sys; 'progcache_boot' in sys.modules or not os.path.exists({0}) or exec({1})\n"
_LOAD = (
    "sys.path.insert(0, os.path.dirname({0})); import progcache_boot; del sys.path[0]; "
    "progcache_boot.wait_for_pyopencl()"
)


def enable(arguments: Namespace) -> int:
    path = _files()[0]
    try:
        with Draft(path) as draft:  # a Python that starts meanwhile must not read half a line
            draft.write(_line().encode("ascii"))
            os.chmod(draft.path, 0o644)
            draft.put_in_place()
    except OSError as error:
        raise Error(
            f"cannot write {path}: {error.strerror}; ask the environment's owner, "
            'or use `eval "$(progcache env)"`'
        ) from None
    return _tell(arguments, path)


def disable(arguments: Namespace) -> int:
    for path in filter(os.path.exists, _files()):
        try:
            os.unlink(path)
        except OSError as error:
            raise Error(
                f"cannot remove {path}: {error.strerror}; ask the environment's owner, "
                "or set PROGCACHE_DISABLE=1"
            ) from None
    return _tell(arguments, _files()[0])


def is_enabled() -> bool:
    """Whether a .pth file names this installation. One for a moved installation does nothing."""
    for path in filter(os.path.exists, _files()):
        with open(path, encoding="ascii", errors="replace") as file:
            if ascii(_boot_file()) in file.read():
                return True
    return False


def state(enabled: bool) -> str:
    if enabled:
        return f"enabled for every pyopencl program of {sys.prefix}"
    return f"not enabled for {sys.prefix}"


def env(arguments: Namespace) -> int:
    paths = settled_paths("directory", "bundles", "log_file")  # the others may hold a secret
    if paths is None:
        raise BadValue("env cannot turn the cache on while PROGCACHE_DISABLE is set")
    variables, obstacle = door_variables()
    variables |= {name: path for name, path in paths.items() if path != os.environ[name]}
    if obstacle:
        say(f"only pyopencl's builds are cached: {obstacle}")
    if arguments.json:
        output.as_json(variables)
    else:
        for name, value in variables.items():
            sys.stdout.buffer.write(os.fsencode(f"export {name}={shlex.quote(value)}\n"))
    return OK


def _files() -> list[str]:
    """The .pth file's possible paths. `enable` writes the first, where progcache is installed."""
    folders = [sysconfig.get_path("purelib")]
    if site.ENABLE_USER_SITE and (own := site.getusersitepackages()):
        folders.insert(0 if BOOT.startswith(own + os.sep) else 1, own)
    return [os.path.join(folder, _NAME) for folder in folders]


def _boot_file() -> str:
    return os.path.join(BOOT, "progcache_boot.py")


def _line() -> str:
    path = ascii(_boot_file())
    return _LINE.format(path, ascii(_LOAD.format(path)))


def _tell(arguments: Namespace, path: str) -> int:
    enabled = is_enabled()
    if arguments.json:
        output.as_json({"enabled": enabled, "file": path})
    else:
        output.say(f"progcache is {state(enabled)}")
    return OK
