"""A machine of its own for `enable --system`: a mount namespace with a root and one other user.

It has its own /etc/OpenCL, /home, /root and /mnt, and progcache is installed in /mnt/progcache.
Commands start with an empty environment, as cron's nearly do, but for the place of PoCL's cache.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from progcache import layer
from tools.machine import ROOT, finish

USER, HOME = 54321, "/home/an énv's user"
PREFIX = "/mnt/progcache"
VENDORS = "/etc/OpenCL/vendors"
_DISK = ("mount", "-t", "tmpfs", "-o", "mode=755", "disk")


def _setting_up(users):
    """Python and the drivers may lie below a folder that the other user could not enter.

    Each such folder is replaced by an open one, which holds only them.
    """
    needed = [Path(path) for path in sorted({sys.base_prefix, sys.prefix})]
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 1}
    replaced = sorted({Path("/root"), Path("/home"), *closed})
    hidden = [path for path in needed if set(path.parents).intersection(replaced)]

    def bind(folder, at):
        return ("mkdir", "-p", at), ("mount", "--bind", folder, at)

    yield (*_DISK, "/mnt")
    yield (*_DISK, "/etc/OpenCL")
    yield "mount", "--bind", users, "/etc/passwd"
    yield from bind(sysconfig.get_path("purelib"), "/mnt/site-packages")
    for path in hidden:
        yield from bind(path, f"/mnt/kept{path}")
    for folder in replaced:
        yield from (("mkdir", "-p", folder), (*_DISK, folder))
    for path in hidden:
        yield from bind(f"/mnt/kept{path}", path)


def is_possible():
    tools = shutil.which("unshare") and shutil.which("nsenter") and os.path.isdir("/etc/OpenCL")
    return tools and not os.geteuid() and not subprocess.call(["unshare", "-m", "true"])


class WholeMachine:
    def __init__(self, scratch):
        users = Path(scratch, "passwd")
        users.write_text(f"{Path('/etc/passwd').read_text()}user:x:{USER}:{USER}::{HOME}:/bin/sh\n")
        lines = [shlex.join(map(str, words)) for words in _setting_up(users)]
        self._holder = subprocess.Popen(
            ["unshare", "-m", "sh", "-euc", "\n".join([*lines, "echo ready", "read end"])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            umask=0o022,
        )
        assert self._holder.stdout.readline() == b"ready\n"
        self.path(HOME).mkdir(0o700)
        os.chown(self.path(HOME), USER, USER)
        self.path(VENDORS).mkdir()
        self.site = self.install(PREFIX)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate(b"\n")

    def path(self, inside):
        """The path by which this process reaches a file of that machine."""
        return Path(f"/proc/{self._holder.pid}/root{inside}")

    def install(self, prefix):
        """Makes a virtual environment with a copy of progcache. Returns that copy's folder."""
        self.run(os.path.realpath(sys.executable), "-m", "venv", "--without-pip", prefix)
        site = sysconfig.get_path("purelib", vars={"base": prefix})
        self.path(f"{site}/packages.pth").write_text("/mnt/site-packages\n")
        assert layer.library()
        copy = self.path(f"{site}/progcache")
        shutil.copytree(ROOT / "progcache", copy, ignore=shutil.ignore_patterns("c"))
        shutil.copytree(ROOT / "migrations", copy / "migrations")
        self.run("chmod", "-R", "go+rX,go-w", prefix)
        return f"{site}/progcache"

    def put(self, file, inside):
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, self.path(inside))
        return inside

    def add_driver(self, driver):
        self.path(f"{VENDORS}/{driver.name}.icd").write_text(driver.library + "\n")

    def run(self, *words, user=0, env=None, status=0):
        becoming = ("--setuid", user, "--setgid", user) if user else ()
        entering = ("nsenter", "--mount", "--target", self._holder.pid, *becoming)
        # Without a HOME, PoCL would share one cache in /tmp among all users and tests.
        given = {"POCL_CACHE_DIR": f"{HOME if user else '/root'}/.cache/pocl"} | (env or {})
        variables = (f"{name}={value}" for name, value in given.items())
        command = (*entering, "env", "-i", "-C", HOME if user else "/root", *variables, *words)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(list(map(str, command)), encoding="utf-8", **pipes)
        return finish(process, status)

    def cli(self, *words, prefix=PREFIX, **options):
        return self.run(f"{prefix}/bin/python", "-m", "progcache", *words, **options)

    def json(self, *words, **options):
        return json.loads(self.cli(*words, "--json", **options).stdout)

    def counts(self, user=0):
        found = self.json("stats", user=user)
        return found["hits"], found["misses"], found["bypasses"]
