"""The helper: a process beside the program, which runs the cache for the layer and loads no driver.

Its standard input is a socket, over which the layer passes another socket for each build. It
exits when the program closes its end of the first socket. Over that one, it also confirms each
build that it has counted after the program went on: see c/helper/backlog.h.
"""

import _socket as socket  # see messages.py
import gc
import os
import sys
import threading
from contextlib import closing, suppress
from functools import partial

from progcache import limits
from progcache.layer.door import Door
from progcache.layer.messages import Broken, Channel


def main() -> None:
    with suppress(OSError):  # under an old kernel, the layer leaves the high descriptors open
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    # These variables are meant for the program's Python, and the worker would inherit them.
    for name in [name for name in os.environ if name.startswith("PYTHON")]:
        del os.environ[name]

    control = socket.socket(fileno=0)
    credentials = control.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4)
    door = Door(program=int.from_bytes(credentials, sys.byteorder))
    # c/helper/helper.c turned the collector off: imports make no garbage, and the program waits.
    gc.freeze()
    gc.enable()
    try:
        control.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:  # no build waits yet, so there is time to prepare for it
        door.prepare()
    Server(control, door).run()


class Server:
    """Serves each build on the thread that has accepted it. Another always waits for the next."""

    def __init__(self, control: socket.socket, door: Door) -> None:
        self._control, self._door = control, door
        self._channels: set[Channel] = set()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def run(self) -> None:
        """Sends WAIT, so the layer can tell a helper that waits for a lock from a stopped one."""
        with self._lock:
            self._add_thread()
        for thread in self._threads:
            while thread.is_alive():
                thread.join(limits.LAYER_PULSE_SECONDS)
                for channel in list(self._channels):
                    channel.show_life()

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._serve)
        thread.start()
        self._threads.append(thread)

    def _serve(self) -> None:
        while channel := self._accept():
            # A failure ends only this talk. The layer then builds without the cache.
            with closing(channel), suppress(Broken, Exception):
                try:
                    with self._lock:
                        self._channels.add(channel)
                        if len(self._channels) >= len(self._threads):
                            self._add_thread()
                    self._door.serve(channel)
                finally:
                    self._channels.remove(channel)
                    if channel.layer_has_left:
                        self._control.send(b"c", socket.MSG_DONTWAIT)

    def _accept(self) -> Channel | None:
        receive = partial(self._control.recvmsg, 1, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC)
        while True:
            try:
                sent, rights, _, _ = receive()
            except ConnectionResetError:  # the program left a confirmation unread; builds may wait
                sent, rights, _, _ = receive()
            if not sent:
                return None
            if rights:  # empty if we are out of descriptors; that build then goes without the cache
                return Channel(int.from_bytes(rights[0][2][:4], sys.byteorder))
