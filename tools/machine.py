"""A pretend machine: processes with one driver, and caches of their own in a scratch directory."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]

_NOT_INHERITED = ("PROGCACHE_", "_PROGCACHE_", "PYOPENCL_", "POCL_", "OCL_ICD_", "PYTHONDONTWRITE")


class Machine:
    def __init__(self, home, driver=None, **variables):
        self.home = Path(home)
        self.driver = driver
        self._started = []
        self.store = self.home / "store"
        self.work = self.home / "work"
        self.work.mkdir(parents=True, exist_ok=True)
        (self.home / "no-vendors").mkdir(exist_ok=True)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self.env |= {
            "PROGCACHE_DIR": str(self.store),
            "XDG_CONFIG_HOME": str(self.home / "settings"),
            "XDG_CONFIG_DIRS": str(self.home / "site-settings"),
            "XDG_CACHE_HOME": str(self.home / "caches"),
            "CUDA_CACHE_PATH": str(self.home / "caches" / "cuda"),
            "PYTHONIOENCODING": "utf-8",
            "OCL_ICD_VENDORS": str(self.home / "no-vendors"),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])),
        }
        self.env |= (driver.environment(self.home) if driver else {}) | variables

    def start(self, *arguments, env=None, cwd=None, prefix=(), python=sys.executable, **options):
        """Starts Python. A variable given as None is unset."""
        variables = {k: str(v) for k, v in (self.env | (env or {})).items() if v is not None}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
        command = [*prefix, str(python), *map(str, arguments)]
        process = subprocess.Popen(
            command, env=variables, cwd=cwd or self.work, encoding="utf-8", **(pipes | options)
        )
        self._started = [each for each in self._started if each.returncode is None] + [process]
        return process

    def python(self, *arguments, status=0, stdin=None, **options):
        return finish(self.start(*arguments, **options), status, stdin)

    def cli(self, *arguments, **options):
        return self.python("-m", "progcache", *arguments, **options)

    def json(self, *arguments, **options):
        if arguments[0] == "stats":
            self.wait_for_counts()
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def empty_driver_caches(self):
        self.env.pop("POCL_CACHE_DIR", None)
        shutil.rmtree(self.home / "caches", ignore_errors=True)

    def layered(self, **variables):
        """These variables, and those that turn the layer on."""
        from progcache import layer
        from progcache.layer import loaders

        given = self.env | variables
        ours = loaders.variables(given)[0] | layer.variables(given)
        if "OPENCL_LAYERS" in variables:  # another build of the layer, or one in another place
            del ours["OCL_ICD_FILENAMES"]
        variables = ours | variables
        assert "_PROGCACHE_PYTHON" in variables, "the layer was not built"
        return variables

    def finish_entries(self):
        """Waits until the worker has built every pending recipe."""
        from progcache.settings import Settings
        from progcache.store.queue import Tasks
        from progcache.store.read import BUILD
        from progcache.store.write import Store

        with closing(Store(Settings(directory=str(self.store)), patient=True)) as store:
            if waiting := Tasks(store).of_kind(BUILD):
                Tasks(store).hurry(task.key for task in waiting)
                wait_until(lambda: not Tasks(store).of_kind(BUILD), 200)

    def wait_for_counts(self):
        """The layer's helper counts on if a program was killed, or its exit gave up waiting."""
        if sys.platform == "linux" and all(each.returncode is not None for each in self._started):
            with suppress(TimeoutError):  # a daemon keeps its helper
                wait_until(lambda: not helpers_of(self), 5)

    def wait_for_worker(self):
        names = ("*worker*.lock", "*upload-*.lock")  # earlier releases' locks lack "progcache-"
        wait_until(lambda: not any(path for name in names for path in self.store.glob(name)), 180)

    def remove(self):
        """A worker exits when its store goes."""
        shutil.rmtree(self.home, ignore_errors=True)


def finish(process, status=0, stdin=None, timeout=900):
    """Waits for the process, and checks its exit status unless `status` is None."""
    try:
        stdout, stderr = process.communicate(stdin, timeout=timeout)
    except BaseException:
        process.kill()
        process.communicate()
        raise
    if status is not None and process.returncode != status:
        raise AssertionError(f"exit status {process.returncode}:\n{stdout}\n{stderr}")
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def with_small_disk(folder, size):
    """Returns a command prefix that mounts a small disk on the folder, or () if not allowed."""
    Path(folder).mkdir(exist_ok=True)
    mount = f'mount -t tmpfs -o size={size},mode=700 disk "$0" && exec "$@"'
    prefix = ("unshare", "-m" if os.geteuid() == 0 else "-rm", "sh", "-c", mount, str(folder))
    is_allowed = shutil.which("unshare") and not subprocess.call([*prefix, "true"])
    return prefix if is_allowed else ()


def workers_of(store):
    """The worker and its child, which have the store on their command lines."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):  # Wine gives the latter for a process that is ending
            process.info = {"cmdline": process.cmdline()}
            if str(store) in process.info["cmdline"]:
                found.append(process)
    return found


def helpers_of(machine):
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if (process.info["cmdline"] or [])[:3] == [sys.executable, "-I", "-S"]
        and _environment(process).get("PROGCACHE_DIR") == str(machine.store)
    ]


def _environment(process):
    try:
        return process.environ()
    except psutil.Error:
        return {}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not true after {seconds} s")
        time.sleep(0.05)
    return result
