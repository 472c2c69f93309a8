"""The helper: a process beside the program, which runs the core and loads no driver.

Its standard input is a socket, over which the layer passes another socket for each build. It
exits when the program's end closes.
"""

from __future__ import annotations

import _socket
import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from progcache.layer.messages import Broken, Channel
from progcache.model import limits

_channels: set[Channel] = set()


def main() -> None:
    with suppress(OSError):  # under an old kernel, the layer leaves the high descriptors open
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    # They are the program's, and would steer the worker's Python, or apply to a recipe twice.
    for name in [name for name in os.environ if name.startswith(("PYTHON", "OPENCL_LAYERS"))]:
        del os.environ[name]
    gc.disable()  # imports make no garbage, and the program may be waiting

    from progcache.layer.door import Door

    control = _socket.socket(fileno=0)
    credentials = control.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 4)
    door = Door(program=int.from_bytes(credentials, sys.byteorder))
    gc.freeze()
    gc.enable()
    threading.Thread(target=_pulse, daemon=True).start()
    while channel := _accept(control):
        _channels.add(channel)
        threading.Thread(target=_serve, args=(door.serve, channel)).start()


def _accept(control: _socket.socket) -> Channel | None:
    while True:
        sent, rights, _, _ = control.recvmsg(1, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)
        if not sent:
            return None
        if rights:  # or else we are out of descriptors, and that one build goes on without us
            return Channel(int.from_bytes(rights[0][2][:4], sys.byteorder))


def _serve(serve: Callable[[Channel], None], channel: Channel) -> None:
    with closing(channel), suppress(Broken):
        try:
            serve(channel)
        finally:
            _channels.remove(channel)


def _pulse() -> None:
    """So that the layer can tell a helper that waits for a lock from one that was stopped."""
    while True:
        time.sleep(limits.LAYER_PULSE_SECONDS)
        for channel in list(_channels):
            channel.show_life()
