"""What this process may not do: start another under its seccomp filter, or take more memory."""

import sys

from progcache.system.files import content_of
from progcache.unpatched import copy_of, os


def has_own_filter() -> bool:
    """Whether the program has a seccomp filter that its parent lacks. layer/c/helper asks too.

    A filter may kill the process at a fork or any unusual call. One that the parent has too has
    allowed a fork already.
    """
    ours = _filters_of("thread-self") if sys.platform == "linux" else 0
    return bool(ours) and ours > _filters_of(str(os.getppid()), unknown=ours)


def _filters_of(process: str, unknown: int = 0) -> int:
    """Adds the seccomp mode to the number of filters, which Linux has told only since 5.9."""
    lines = content_of(f"/proc/{process}/status").splitlines()
    numbers = [int(line.split()[1]) for line in lines if line.startswith(b"Seccomp")]
    return sum(numbers) if numbers else unknown


def has_room(size: int) -> bool:
    """Whether the process's limits leave room for that many more bytes. No page is touched."""
    if sys.platform == "win32":
        return True
    mmap = copy_of("mmap")
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
    except OSError:
        return False
    return True
