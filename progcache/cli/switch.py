"""Turning the cache on without `run`: `enable` and `disable` for this Python, `env` for a shell."""

from __future__ import annotations

import os
import shlex
import site
import sys
import sysconfig
from argparse import Namespace
from importlib.util import cache_from_source

from progcache import settings
from progcache.cli import output
from progcache.cli.run import BOOT, door_variables
from progcache.cli.run.python import other_on_path
from progcache.cli.terminal import OK, say
from progcache.errors import BadValue, Error
from progcache.system.files import Draft, content_of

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


def enable(arguments: Namespace) -> int:
    for name, text in (
        (_MODULE, _MODULE_TEXT.format(ascii(_boot_file()))),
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
    _tell(arguments)
    for mistake in settings.load_valid().mistakes:
        say(f"{mistake}; until that is fixed, nothing is cached")
    if theirs := other_on_path():
        say(
            f"that does not cover {theirs}, the Python on your PATH. For that one, use "
            '`eval "$(progcache env)"`, or install progcache there and run '
            "`python -m progcache enable`"
        )
    return OK


def disable(arguments: Namespace) -> int:
    for path in _existing(_START, _PTH, _MODULE, cache_from_source(_MODULE)):
        try:
            os.unlink(path)
        except OSError as error:
            raise Error(
                f"cannot remove {path}: {error.strerror}; ask the environment's owner, "
                "or set PROGCACHE_DISABLE=1"
            ) from None
    _tell(arguments)
    return OK


def is_enabled() -> bool:
    """Whether the files name this installation. Those for a moved installation do nothing."""
    boot = ascii(_boot_file()).encode()  # a .pth file may hold the path itself
    return any(boot in content_of(path) for path in _existing(_MODULE, _PTH))


def state(enabled: bool) -> str:
    if enabled:
        but = f", but not of {theirs}" if (theirs := other_on_path()) else ""
        return f"enabled for every pyopencl program of {sys.prefix}{but}"
    return f"not enabled for {sys.prefix}"


def env(arguments: Namespace) -> int:
    chosen = settings.load(for_builds=True)
    if chosen.disabled and not chosen.mistakes:
        raise BadValue(f"env cannot turn the cache on: {chosen.why_disabled}")
    for warning in settings.new_warnings(chosen):
        say(warning)
    variables, obstacle = door_variables()
    # Each program reads config.toml itself, so that an edit counts at once in this shell too.
    anchored = ("config_file", "directory", "bundles", "log_file")  # the others may hold a secret
    for setting in (each for each in settings.TABLE if each.field in anchored):
        if os.getenv(setting.variable, "").strip() not in ("", path := setting.as_variable(chosen)):
            variables[setting.variable] = path
    if obstacle:
        say(f"only pyopencl's builds are cached: {obstacle}")
    if arguments.json:
        output.as_json(variables)
    else:
        for name, value in variables.items():
            sys.stdout.buffer.write(os.fsencode(f"export {name}={shlex.quote(value)}\n"))
    return OK


def _folders() -> list[str]:
    """Where the files may be. `enable` writes to the first, where progcache is installed."""
    folders = [sysconfig.get_path("purelib")]
    if site.ENABLE_USER_SITE and (own := site.getusersitepackages()):
        return [own, *folders] if BOOT.startswith(own + os.sep) else [*folders, own]
    return folders


def _existing(*names: str) -> list[str]:
    paths = (os.path.join(folder, name) for folder in _folders() for name in names)
    return list(filter(os.path.exists, paths))


def _boot_file() -> str:
    return os.path.join(BOOT, "progcache_boot.py")


def _tell(arguments: Namespace) -> None:
    enabled, file = is_enabled(), os.path.join(_folders()[0], _PTH)
    if arguments.json:
        output.as_json({"enabled": enabled, "file": file, "environment": sys.prefix})
    else:
        output.line(f"Now progcache is {state(enabled)}")
