"""The exit statuses, and the writing of lines. Unlike `output`, this is quick to import."""

from __future__ import annotations

import os
import sys

from progcache.values.text import counted, printable

OK, FAILED, BAD_USAGE, COMPILED, INTERRUPTED = 0, 1, 2, 3, 130
# By module: how to make a program that has a cache of its own build from source.
_WITHOUT_OWN_CACHE = {
    "cv2": "with OPENCV_OPENCL_CACHE_ENABLE=0",
    "opencv_core": "with OPENCV_OPENCL_CACHE_ENABLE=0",
    "lightgbm": "after removing ~/.boost_compute",
    "hashcat": "after removing ~/.cache/hashcat",
    "darktable": "after removing the folders for kernels in ~/.cache/darktable",
    "darktable-cli": "after removing the folders for kernels in ~/.cache/darktable",
}


def about_own_binaries(module: str, count: int) -> str:
    how = _WITHOUT_OWN_CACHE.get(module, "with its own cache empty or off")
    loaded = f"{module} loaded {counted(count, 'program')} from binaries of its own"
    return f"{loaded}; to store them, run it once {how}"


def write(line: str, to_stderr: bool = False) -> None:
    """Goes on in silence if the reader has gone, as `| head` does. The exit status stays true."""
    stream = sys.stderr if to_stderr else sys.stdout
    try:
        print(line, file=stream, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python's exit would fail
        if not to_stderr and not isinstance(error, BrokenPipeError):
            raise


def say(text: str, start: str = "progcache: ") -> None:
    """Writes to the standard error. A terminal gets wrapped lines, and a pipe whole ones."""
    if not sys.stderr:
        return
    line = start + printable(text)
    if sys.stderr.isatty() and os.name == "posix":
        import textwrap

        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        line = textwrap.fill(line, width, subsequent_indent="    ", break_on_hyphens=False)
    write(line, to_stderr=True)
