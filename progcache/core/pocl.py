"""Reads from a PoCL binary which files it holds.

PoCL has a folder in its cache for each program, and a binary is that folder in one piece. The
folder has the bitcode, and the code of each kernel for each work-group size that was launched.
Before it hands out a binary, PoCL adds generic code for every kernel. A *quick* binary lacks that.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

_FOLDER = re.compile(rb"(?s).{0,200}?([A-P]{2}/[A-P]{30,})\0")  # its name is in the binary's head


def has_bitcode(binary: bytes) -> bool:
    """False if the folder was deleted before the export. A launch from that binary would abort."""
    return b"/program.bc" in binary


def has_generic_code(binary: bytes, kernels: Iterable[bytes]) -> bool:
    return all(b"/%s/0-0-0/" % name in binary for name in kernels)


def lacks_launched_code(binary: bytes, cache: str) -> bool:
    """Whether PoCL has compiled more for the program since it made this binary."""
    if not (named := _FOLDER.match(binary)):
        return False
    folder = Path(cache, named[1].decode())
    return any(
        os.fsencode(path.relative_to(folder)) not in binary for path in folder.glob("*/*/*.so")
    )
