"""What `progcache run` does once the program has started: --wait, --require-hits and --summary."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Collection
from contextlib import suppress
from importlib import import_module

from progcache import limits
from progcache.cli.run.builds import LOST, Builds
from progcache.cli.run.child import Child
from progcache.cli.run.target import Target
from progcache.cli.terminal import COMPILED, about_own_binaries, say
from progcache.system import scratch

_SILENCE = (
    "no build was seen: {} made none, dropped progcache's variables, "
    "or has an OpenCL loader that does not load progcache"
)
_UNDER_TOX = (
    "tox gives its commands few variables, and so no build was seen. Install progcache among its "
    "deps and run `pytest --progcache`, or add this line under [testenv]: "
    "pass_env = PROGCACHE_*, _PROGCACHE_*, PYTHONPATH, OPENCL_LAYERS, OCL_ICD_*"
)


def _doubt(builds: Builds, target: Target, obstacle: str | None) -> str | None:
    """Returns why a compile may have gone unreported, or None if none can have."""
    if not builds.is_complete:
        return LOST
    if builds.unreached:
        return builds.unreached[0]
    if target.is_tox and not builds.keys:
        return _UNDER_TOX
    obstacle = obstacle if sys.platform == "linux" else None  # only Linux has the layer
    if target.is_script:  # a script always has the hook, so silence can mean it built nothing
        return None if builds.keys else obstacle
    return obstacle or (None if builds.keys else _SILENCE.format(target.name))


def supervise(child: Child, target: Target, flags: Collection[str], obstacle: str | None) -> int:
    """Waits for the program and acts on the flags. `obstacle` is why the layer cannot work."""
    try:
        scratch.sweep()
        import_module("shutil")  # removing the report needs it, and now we have time
        gc.freeze()  # Python then exits without searching its modules for garbage
        status = child.relay.wait()
        builds = Builds(child.report.path)
    finally:
        child.report.remove()
    if target.is_tox and not builds.keys and "--require-hits" not in flags:
        say(_UNDER_TOX)
    for warning in dict.fromkeys(builds.warnings):
        say(warning)
    for module, count in builds.own_binaries.items():
        say(about_own_binaries(module, count))
    if os.getpid() == 1:
        _wait_as_first_process(builds, "--wait" in flags, child.relay.was_told_to_end)
    elif status >= 0 and "--wait" in flags:
        _wait(builds, None)
    if status >= 0 and "--require-hits" in flags:
        if builds.compiled:
            say("--require-hits, but these were compiled:")
            for text in dict.fromkeys(each.text for each in builds.compiled):
                say(text, "  ")
            status = status or COMPILED
        elif doubt := _doubt(builds, target, obstacle):
            say(f"--require-hits, but {doubt}")
            status = status or COMPILED
    if "--summary" in flags:
        if "--require-hits" not in flags:  # which has listed them already
            for text in builds.unreached:
                say(text)
            for text in dict.fromkeys(each.text for each in builds.compiled if not each.is_cached):
                say(f"not cached: {text}")
        say(builds.summary())
    if status < 0:
        _die_of(-status)
        return 128 - status  # a container's first process cannot kill itself
    # Windows' crash codes use all 32 bits, and `sys.exit` takes them only as signed numbers.
    return status - (1 << 32) if status >> 31 == 1 else status


def _die_of(number: int) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would replace the program's
    with suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)


def _wait_as_first_process(builds: Builds, is_patient: bool, was_told_to_end: bool) -> None:
    """Our exit kills the worker and the uploader. Another SIGTERM or Ctrl-C ends the wait."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    seconds = None if is_patient else limits.CONTAINER_SECONDS
    with suppress(KeyboardInterrupt):
        _wait(builds, limits.STOPPED_CONTAINER_SECONDS if was_told_to_end else seconds)


def _wait(builds: Builds, seconds: float | None) -> None:
    if builds.awaited or not builds.is_complete:
        try:
            from progcache.cli.wait import after_run
        except ImportError as error:  # the program may have uninstalled us
            say(f"cannot wait for the entries: {error}")
        else:
            after_run(builds.awaited, not builds.is_complete, seconds)
