"""A process that is running out of file descriptors. The driver needs those that are left."""

import errno
import os

from progcache.model import limits


def are_short() -> bool:
    if os.name != "posix":
        return False
    try:
        os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return error.errno in (errno.EMFILE, errno.ENFILE)
    return 0 < os.sysconf("SC_OPEN_MAX") <= lowest_free + limits.SPARE_DESCRIPTORS
