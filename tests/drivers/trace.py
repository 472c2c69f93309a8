"""Watching which variables a driver reads, and which files it opens or looks for."""

import os
import re
from typing import NamedTuple

from progcache import drivers
from progcache.key.driver_build import SYSTEM_LIBRARIES
from tests.drivers import harmless
from tests.inside import context

LOOKED_FOR = ("quoted.h", "angled.h", "../up.h", "v.h", "embedded.h")  # by searching.c
_CALL = re.compile(r'(\d+) +(\w+)\((?:AT_FDCWD, )?"([^"]+)"')


class Trace(NamedTuple):
    variables: set
    files: set
    programs: set  # started by the driver; what they read is left out of the trace


class Covered(NamedTuple):
    """What progcache takes into account for a device."""

    platform: str
    build_files: list
    include_dirs: list
    library: str


def watch(machine, searching, show_getenv):
    machine.write("inc/v.h", "#define V 1\n")
    (machine.work / "include").mkdir()
    log = machine.home / "trace"
    preload = ":".join(filter(None, [str(show_getenv), machine.env.get("LD_PRELOAD")]))
    strace = ("strace", "-f", "-qq", "-e", "trace=%file", "-E", f"LD_PRELOAD={preload}", "-o", log)
    machine.python(python=searching, prefix=strace, env={"LD_PRELOAD": None, "PWD": machine.work})
    trace, others = Trace(set(), set(), set()), set()
    calls = filter(None, map(_CALL.match, log.read_text(errors="replace").splitlines()[1:]))
    for process, call, path in (each.groups() for each in calls):
        if call == "execve":
            trace.programs.add(os.path.basename(path))
            others.add(process)
        elif process in others:
            continue
        elif path.startswith("/getenv/"):
            trace.variables.add(path.split("/", 3)[3])
        elif call.startswith("open") or not os.path.isdir(machine.work / path):
            trace.files.add(path)
    return trace


def covered():
    """Returns the fields of `Covered`. Run it with `machine.call`, so that it sees the driver."""
    from progcache.opencl.devices import described

    device = described(context().devices[0])
    files = [*device.driver_build.libraries, *device.driver_build.own_files]
    directories = list(device.identity.includes.directories)
    return device.identity.fields["platform"], files, directories, files[0]


def unexplained(trace, machine, covers, row):
    """All that the driver read, and that is neither covered nor listed as harmless."""
    listed = harmless.of(machine.driver.family)
    environment = dict.fromkeys([*trace.variables, *machine.env], "1")
    in_key = row.code_variables(environment).keys() | set(row.directory_variables.split())
    in_key |= {name for name in trace.variables if name.startswith(drivers.LOADER_VARIABLES)}
    found = {f"variable {n}" for n in trace.variables - in_key if not _among(n, listed.variables)}
    found |= {f"program {name}" for name in trace.programs if not _among(name, listed.programs)}
    for path in trace.files:
        whole = (
            path if path.startswith(("/proc/", "/dev/")) else os.path.realpath(machine.work / path)
        )
        shown = whole.replace(str(machine.work), ".").replace(str(machine.home), "~")
        if not _is_covered(whole, machine, covers, row) and not _among(shown, listed.files):
            found.add(f"file {shown}")
    return sorted(found)


def _is_covered(path, machine, covers, row):
    def here(*parts):
        return os.path.realpath(machine.work.joinpath(*parts))

    searched = ("", "inc", *covers.include_dirs)
    names = (*LOOKED_FOR, *row.implicit_headers)
    folders = ("", os.path.dirname(covers.library))
    settings = [here(folder, name) for folder in folders for name in row.settings_files]
    stem = os.path.basename(path).partition(".")[0].partition("-")[0]
    return (
        path in map(os.path.realpath, covers.build_files)
        or path in {here(folder, name) for folder in searched for name in ("", *names)}
        or path.startswith(tuple(map(here, row.opaque_files)))
        or path in settings
        or (".so" in path and stem in " ".join(SYSTEM_LIBRARIES.values()).split())
        # The dynamic linker tries paths that do not exist. The one it finds is checked as usual.
        or (re.search(r"\.so(\.[\d.]+)?$", path) and not os.path.exists(path))
    )


def _among(name, reasons):
    return any(re.fullmatch(each, name) for listed in reasons.values() for each in listed.split())
