"""Reads from a PoCL binary which files it holds, and names the folder that they go to.

PoCL has a folder in its cache for each program, and a binary is that folder in one piece. The
folder has the bitcode, and the code of each kernel for each work-group size that was launched.
Before it hands out a binary, PoCL adds generic code for every kernel. A *quick* binary lacks that.
"""

import re
from collections.abc import Iterable

from progcache.unpatched import os

# The folder's name is in the binary's head. It is a hash or, with PoCL's cache off, a random name.
_FOLDER = rb"(?s).{0,200}?([A-P]{2}/[A-P]{30,}|_UNCACHED_[\w-]{6,})\0"


def has_bitcode(binary: bytes) -> bool:
    """False if the folder was deleted before the export. A launch from that binary would abort."""
    return b"/program.bc" in binary


def has_generic_code(binary: bytes, kernels: Iterable[bytes]) -> bool:
    return all(b"/%s/0-0-0/" % name in binary for name in kernels)


def in_a_folder_of_its_own(binary: bytes) -> bytes:
    """The binary with a new name for its folder, or nothing if the name cannot be found.

    With its cache off, PoCL gives each source build a folder, and deletes that at the release.
    All hits of one entry would share a folder, and the first release would take the others' code.
    """
    if not binary.startswith(b"poclbin"):  # plain bitcode names no folder
        return binary
    if not (named := re.match(_FOLDER, binary)):
        return b""
    name = (b"_" + os.urandom(20).hex().encode())[: len(named[1])]
    return binary[: named.start(1)] + name + binary[named.end(1) :]


def lacks_launched_code(binary: bytes, cache: str) -> bool:
    """Whether PoCL has compiled more for the program since it made this binary."""
    if not (named := re.match(_FOLDER, binary)):
        return False
    folder = os.path.join(cache, named[1].decode(), "")
    paths = (os.path.join(above, name) for above, _, names in os.walk(folder) for name in names)
    # Newer versions link the code in memory, and keep only the object.
    launched = (path.removeprefix(folder) for path in paths if path.endswith((".so", ".so.o")))
    return any(path.count(os.sep) == 2 and os.fsencode(path) not in binary for path in launched)
