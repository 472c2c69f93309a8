"""`progcache run`: any command, with the hook and the layer turned on for it and its children.

The program waits while this file's imports run, so `supervise` is imported after it has started.
"""

from __future__ import annotations

import os
import sys

import progcache
from progcache import layer, settings
from progcache.cli.run.target import Target, to_be_reset
from progcache.cli.terminal import say
from progcache.errors import BadValue
from progcache.layer import loaders
from progcache.system.environment import is_boot_folder, variables_in
from progcache.system.files import content_of

BOOT = os.path.join(os.path.dirname(os.path.abspath(progcache.__file__)), "hook", "boot")
_FLAGS = ("--wait", "--require-hits", "--summary")


def run(words: list[str]) -> int:
    flags = set()
    while words and words[0] in _FLAGS:
        flags.add(words.pop(0))
    chosen, target = settings.load(for_builds=True), Target(words)
    if chosen.disabled and "--require-hits" in flags:
        raise BadValue(f"--require-hits cannot be met: {chosen.why_disabled}")
    for warning in settings.new_warnings(chosen):
        say(warning)
    if chosen.disabled and "--summary" in flags:
        flags.remove("--summary")
        say("the cache is off, so no build is counted")
    if not chosen.disabled:  # for the program, and for the wait after it
        os.environ.update(settings.for_child(chosen, dict(os.environ)))
    environment, obstacle = _environment_as_given(), None
    if not chosen.disabled:
        variables, obstacle = door_variables()
        environment |= variables
        if not obstacle and (loader := loaders.brought_by(target.path, environment)):
            obstacle = f"{target.name} brings {loader}, a loader that cannot load progcache"
        if obstacle and not target.is_script:  # most scripts need only the hook
            say(f"only pyopencl's builds are cached: {obstacle}")
    try:
        # When a container's first process exits, the worker and the uploader are killed.
        if not flags and os.name == "posix" and os.getpid() != 1 and not target.is_tox:
            target.execute(environment, to_be_reset())
        from progcache.cli.run.child import Child

        child = Child(target, environment, flags)
    except OSError as error:
        status, cause = target.failure(error)
        say(cause)
        return status
    from progcache.cli.run.supervise import supervise

    return supervise(child, target, flags, obstacle)


def _environment_as_given() -> dict[str, str]:
    """Undoes Python's setting of LC_CTYPE in the C locale, which would affect other programs."""
    environment = dict(os.environ)
    if sys.flags.utf8_mode and "LC_CTYPE" in environment and os.path.exists("/proc/self/environ"):
        del environment["LC_CTYPE"]
        if "LC_CTYPE" in (given := variables_in(content_of("/proc/self/environ"))):
            environment["LC_CTYPE"] = given["LC_CTYPE"]
    return environment


def door_variables() -> tuple[dict[str, str], str | None]:
    """Returns the variables that turn on hook and layer, and why the layer cannot work, or None."""
    theirs = os.environ["PYTHONPATH"].split(os.pathsep) if os.getenv("PYTHONPATH") else []
    hook = {"PYTHONPATH": os.pathsep.join([BOOT, *(p for p in theirs if not is_boot_folder(p))])}
    if sys.platform != "linux":
        return hook, "the layer runs only on Linux"
    if not (layered := layer.variables(dict(os.environ))):
        if library := layer.library():
            return hook, f"the layer cannot be loaded from {library}; install progcache elsewhere"
        return hook, "the layer was not built; install a C compiler, then reinstall progcache"
    loader, obstacle = loaders.variables(dict(os.environ))
    return hook | layered | loader, obstacle
