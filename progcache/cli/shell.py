"""`env`: the lines that turn the cache on, or off again, for all that a shell starts."""

from __future__ import annotations

import os
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Mapping

from progcache import settings
from progcache.cli import output
from progcache.cli.run import door_variables
from progcache.cli.terminal import OK, say
from progcache.errors import BadValue
from progcache.layer.loaders import VARIABLE as LIBRARIES
from progcache.system.environment import is_boot_folder, users_libraries, without_our_layer
from progcache.system.imports import import_path

_OF_THE_HELPER = ("_PROGCACHE_PYTHON", "_PROGCACHE_IMPORTS", "_PROGCACHE_LIBRARIES")


def env(arguments: Namespace) -> int:
    changes = _turning_off() if arguments.unset else _turning_on()
    if arguments.json:
        output.as_json(changes)
    else:
        line_for = {"csh": _csh_line, "tcsh": _csh_line, "fish": _fish_line}
        for name, value in changes.items():
            line = line_for.get(arguments.shell, _sh_line)(name, value)
            sys.stdout.buffer.write(os.fsencode(line + "\n"))
    return OK


def without_env(environment: Mapping[str, str]) -> dict[str, str]:
    """These variables as they would be if no installation's `env` or `run` had changed them."""
    kept = without_our_layer({n: v for n, v in environment.items() if n not in _OF_THE_HELPER})
    folders = kept.get("PYTHONPATH", "").split(os.pathsep)
    python_path = os.pathsep.join(each for each in folders if not is_boot_folder(each))
    for name, value in (("PYTHONPATH", python_path), (LIBRARIES, users_libraries(kept))):
        if value:
            kept[name] = value
        elif kept.get(name):
            del kept[name]
    return kept


def _turning_on() -> Mapping[str, str | None]:
    chosen = settings.load(for_builds=True)
    if chosen.disabled and not chosen.mistakes:
        raise BadValue(f"env cannot turn the cache on: {chosen.why_disabled}")
    for warning in settings.new_warnings(chosen):
        say(warning)
    variables, obstacle = door_variables()
    if "_PROGCACHE_IMPORTS" in variables:  # others may write where `python -m` was started
        variables["_PROGCACHE_IMPORTS"] = import_path(with_users_folder=False)
    # Each program reads config.toml itself, so that an edit counts at once in this shell too.
    anchored = ("config_file", "directory", "bundles", "log_file")  # the others may hold a secret
    for setting in (each for each in settings.TABLE if each.field in anchored):
        if os.getenv(setting.variable, "").strip() not in ("", path := setting.as_variable(chosen)):
            variables[setting.variable] = path
    if obstacle:
        say(f"only pyopencl's builds are cached: {obstacle}")
    return variables


def _turning_off() -> Mapping[str, str | None]:
    """The variables that change. None means that one is unset."""
    kept = without_env(os.environ)
    return {name: kept.get(name) for name, value in os.environ.items() if kept.get(name) != value}


def _sh_line(name: str, value: str | None) -> str:
    return f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"


def _csh_line(name: str, value: str | None) -> str:
    """csh joins the lines before it runs them, and takes ! for its history even within quotes."""
    if value is None:
        return f"unsetenv {name};"
    if "\n" in value:
        raise BadValue(f"{name} holds a line break, which csh cannot read back")
    quoted = shlex.quote(value).replace("!", "'\\!'")
    return f"setenv {name} {quoted};"


def _fish_line(name: str, value: str | None) -> str:
    if value is None:
        return f"set -e {name};"
    escaped = re.sub(r"['\\]", r"\\\g<0>", value)
    return f"set -gx {name} '{escaped}';"
