"""The ways in which the cache is turned on here, and which of them are stale."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from progcache import settings
from progcache.cli import enabling
from progcache.cli.run.python import other_on_path
from progcache.errors import Error
from progcache.layer import machine_wide
from progcache.layer.loaders import VARIABLE as LIBRARIES
from progcache.layer.machine_wide import Installation
from progcache.system.environment import (
    LOADER_LINKS,
    LOADERS_LISTS,
    MACHINE_FILE,
    MACHINE_ICD,
    hiding_the_machines_icd,
    is_boot_folder,
    listed_in,
)

_SYSTEM, _ENV, _ENABLE = "`enable --system`", "`env`", "`enable`"
_REDO = {
    _SYSTEM: "As root, run `progcache enable --system` again, or `progcache disable --system`.",
    _ENV: 'Run `eval "$(progcache env)"` again, or `eval "$(progcache env --unset)"`.',
    _ENABLE: "Run `progcache enable` again, or `progcache disable`.",
}


class Stale(NamedTuple):
    way: str
    detail: str

    @property
    def advice(self) -> str:
        return _REDO[self.way]


def in_one_line(problems: Iterable[Stale]) -> str:
    chosen = settings.load_valid()
    if chosen.disabled:
        return f"off, because {chosen.why_disabled}"
    ways = {_SYSTEM: by_system(), _ENV: by_env(), _ENABLE: by_enable()}
    ways |= {each.way: f"what {each.way} has set up needs repair" for each in problems}
    said = "; ".join(filter(None, ways.values()))
    return said or "not enabled; use `run`, `env`, `enable` or `enable --system`"


def by_system() -> str:
    if not (named := machine_wide.in_force()):
        return ""
    if unreadable := machine_wide.unreadable_among([named.library, named.python]):
        return f"on only for root, through {_SYSTEM}, as other users cannot read {unreadable}"
    name = hiding_the_machines_icd()
    but = f", but {name} hides that from the programs that are started from here" if name else ""
    return f"on for every program of this machine, through {_SYSTEM}{but}"


def by_env() -> str:
    if _boot_folders() or _listed_layers():
        return "on for the programs that are started from here, through `env` or `run`"
    return ""


def by_enable() -> str:
    if not enabling.is_enabled():
        return ""
    but = f", but not of {theirs}" if (theirs := other_on_path()) else ""
    return f"enabled for every pyopencl program of {sys.prefix}{but}"


def stale() -> Iterator[Stale]:
    yield from (Stale(_ENV, detail) for detail in _stale_variables())
    if named := machine_wide.in_force():
        yield from (Stale(_SYSTEM, detail) for detail in _stale_machine_files(named))
    if file := enabling.stale_file():
        yield Stale(_ENABLE, f"{file} names an installation that is gone")


def _boot_folders() -> list[str]:
    return list(filter(is_boot_folder, os.getenv("PYTHONPATH", "").split(os.pathsep)))


def _listed_layers() -> list[tuple[str, str]]:
    """Pairs of a variable and a path."""
    here = dict(os.environ)
    return [(name, path) for name in LOADERS_LISTS for path in listed_in(here, name, ours=True)]


def _stale_variables() -> Iterator[str]:
    layers, python = _listed_layers(), os.getenv("_PROGCACHE_PYTHON", "")
    links = (each for each in os.getenv(LIBRARIES, "").split(":") if f"/{LOADER_LINKS}/" in each)
    named = [
        *layers,
        *(("PYTHONPATH", folder) for folder in _boot_folders()),
        *((LIBRARIES, os.path.join(folder, "libOpenCL.so.1")) for folder in links),
    ]
    for name, path in named:
        if not os.path.exists(path):
            yield f"{name} is stale: it names {path}, which is gone"
    if layers and not python:
        yield f"{layers[0][0]} names the layer, but _PROGCACHE_PYTHON is not set"
    elif layers:
        variables = {n: v for n, v in os.environ.items() if not n.startswith("LD_")}
        if libraries := os.getenv("_PROGCACHE_LIBRARIES"):
            variables[LIBRARIES] = libraries.partition("=")[2]
        try:
            Installation(layers[0][1], python, os.getenv("_PROGCACHE_IMPORTS", "")).tried(variables)
        except Error as error:
            yield f"_PROGCACHE_PYTHON is stale: {error}"
    elif python and not machine_wide.in_force():
        yield f"{' and '.join(LOADERS_LISTS)} have been set anew, and no longer name the layer"


def _stale_machine_files(named: Installation) -> Iterator[str]:
    if not os.path.exists(named.library):
        yield f"{MACHINE_ICD} is stale: it names {named.library}, which is gone or cannot be read"
    elif not named.python:
        yield f"{MACHINE_FILE} is stale: it is missing, or names another installation"
    else:
        code = []
        try:
            code = named.code()
        except Error as error:
            yield f"{MACHINE_FILE} is stale: {error}"
        try:
            machine_wide.check_only_root_may_write([*machine_wide.FILES, *code])
        except Error as error:
            yield str(error)
