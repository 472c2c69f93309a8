"""Finds the OpenCL loader that a program will get, and replaces it if it cannot load our layer.

That is ocl-icd before 2.3, which reads neither OPENCL_LAYERS nor OCL_ICD_FILENAMES.
`progcache run` waits for this module, so it imports little and avoids starting processes.
"""

from __future__ import annotations

import os
import sys
from binascii import crc32

from progcache.system import libraries
from progcache.system.environment import LOADER_LINKS, LOADERS_LISTS, users_libraries
from progcache.system.files import Draft, content_of, user_caches

VARIABLE = "LD_LIBRARY_PATH"
NAMES = ("libOpenCL.so.1", "libOpenCL.so")  # programs link to the first, and open either


def can_load_us(loader: str) -> bool:
    content = content_of(loader)
    return any(name.encode() in content for name in LOADERS_LISTS)


def found(name: str, environment: dict[str, str]) -> list[str]:
    """The libraries of this name for this processor, in the dynamic linker's order."""
    return libraries.found(name, _folders(environment))


def variables(environment: dict[str, str]) -> tuple[dict[str, str], str | None]:
    """Returns the variables that give programs a loader that can load us, or why none does."""
    plain = {VARIABLE: users_libraries(environment)}
    candidates = [found(name, plain) for name in NAMES]
    lacking = next((paths[0] for paths in candidates if paths and not can_load_us(paths[0])), None)
    if lacking is None:
        return {}, None
    why = f"{lacking} cannot load progcache"
    if b"OpenCL/vendors" not in content_of(lacking):  # another loader would not find its devices
        return {}, f"{why}, and is a driver rather than a loader"
    better = next(filter(can_load_us, [*of_pyopencl(), *candidates[0]]), None)
    if better is None:
        return (
            {},
            f"{why}; install ocl-icd 2.3 or later, or the wheel of pyopencl 2026.1.5 or later",
        )
    try:
        folder = _links_to(os.path.realpath(better), environment)
    except OSError as error:
        return {}, f"{why}, and links to a newer loader cannot be made: {error}"
    return {VARIABLE: ":".join([folder, *_folders(plain)])}, None


def brought_by(program: str, environment: dict[str, str]) -> str | None:
    """The loader that the program finds by its own search path (RPATH), if it cannot load us."""
    described = libraries.Elf(program)
    if not (linker := described.linker) or not described.search_path:
        return None
    reading, writing = os.pipe()
    with open(reading, "rb") as listing:
        try:
            both = [(os.POSIX_SPAWN_DUP2, writing, 1), (os.POSIX_SPAWN_DUP2, writing, 2)]
            command = [linker, "--list", os.path.realpath(program)]
            child = os.posix_spawn(linker, command, environment, file_actions=both)
        except OSError:
            return None
        finally:
            os.close(writing)
        lines = os.fsdecode(listing.read()).splitlines()
    try:  # noqa: SIM105
        os.waitpid(child, 0)
    except ChildProcessError:  # SIGCHLD is ignored, so there is nothing to wait for
        pass
    loaders = (line for line in lines if line.lstrip().startswith("libOpenCL"))
    paths = (line.partition(" => ")[2].rpartition(" (")[0] for line in loaders)
    return next((path for path in paths if path and not can_load_us(path)), None)


def _folders(environment: dict[str, str]) -> list[str]:
    return environment[VARIABLE].split(":") if environment.get(VARIABLE) else []


def of_pyopencl() -> list[str]:
    """The loader in pyopencl's wheel, if other programs can use it."""
    folders = (
        os.path.join(path, name)
        for path in sys.path
        for name in ("pyopencl/.libs", "pyopencl.libs")
    )
    paths = (
        os.path.join(folder, name)
        for folder in filter(os.path.isdir, folders)
        for name in sorted(os.listdir(folder))
        if name.startswith("libOpenCL")
    )
    # Before pyopencl 2026.1.5, its loader crashes unless pyopencl has set PYOPENCL_HOME. Those
    # loaders are the ones that do not read OCL_ICD_FILENAMES.
    return [path for path in paths if b"OCL_ICD_FILENAMES" in content_of(path)]


def _links_to(loader: str, environment: dict[str, str]) -> str:
    """Returns a folder of links to this loader. It is not in the temporary directory, where another
    user could take its name after a reboot while the output of `progcache env` still names it."""
    parent = os.path.join(user_caches(environment.get("XDG_CACHE_HOME")), LOADER_LINKS)
    if not os.path.isabs(parent) or set(parent) & set(":;$"):
        raise OSError(f"{VARIABLE} cannot hold the path {parent}; set XDG_CACHE_HOME")
    folder = os.path.join(parent, _folder_name(loader))
    for path in (parent, folder):
        os.makedirs(path, 0o700, exist_ok=True)
        status = os.stat(path)
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise OSError(f"another user may write {path}")
    for link in (os.path.join(folder, name) for name in NAMES):
        if os.path.realpath(link) != loader:
            with Draft(link) as draft:
                os.symlink(loader, draft.path)
                draft.put_in_place()
            _remove_dead_links(parent)
    return folder


def _remove_dead_links(parent: str) -> None:
    for folder in os.scandir(parent):
        try:
            for link in (os.path.join(folder, name) for name in NAMES):
                if os.path.exists(link) or folder.name != _folder_name(os.readlink(link)):
                    break
                os.unlink(link)
            else:
                os.rmdir(folder)
        except OSError:  # the folder stays if anything else is in it
            continue


def _folder_name(loader: str) -> str:
    return f"{crc32(os.fsencode(loader)):08x}"
