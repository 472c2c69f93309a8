"""A distant or unreliable network, on loopback."""

import queue
import socket
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from types import SimpleNamespace

_UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


@contextmanager
def unreliable(port, only=(b"GET ", b"PUT ")):
    """Yields a `port` that leads to this HTTP server, and `faults` for its next requests.

    A fault is "503", "cut", "late" or "mute". It strikes a request whose first line has any of
    the strings in `only`.
    """

    def lets_through(source, data):
        line = data.partition(b"\r\n")[0]
        if not line.endswith(b" HTTP/1.1"):
            return True
        link.requests.append(data)
        if any(part in line for part in only):
            with suppress(IndexError):
                fault = link.faults.popleft()
                time.sleep({"late": 1.5, "mute": 8}.get(fault, 0))
                if fault == "503":
                    source.sendall(_UNAVAILABLE)
                return fault == "late"
        return True

    link = SimpleNamespace(faults=deque(), requests=[])
    with delayed(port, 0, lets_through) as link.port:
        yield link


@contextmanager
def delayed(port, round_trip, lets_through=lambda source, data: True):
    """Yields a port that leads to this one. A new connection costs a round trip, as TCP's does."""

    def receive(source, under_way, connected):
        with suppress(OSError):
            while (data := source.recv(1 << 20)) and lets_through(source, data):
                under_way.put((max(time.monotonic(), connected) + round_trip / 2, data))
        under_way.put((0, b""))

    def deliver(target, under_way):
        with suppress(OSError):
            for due, data in iter(under_way.get, (0, b"")):
                time.sleep(max(due - time.monotonic(), 0))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def serve():
        with suppress(OSError):
            while near := listener.accept()[0]:
                connected = time.monotonic() + round_trip
                sockets.extend([near, far := socket.create_connection(("127.0.0.1", port))])
                for source, target in ((near, far), (far, near)):
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    _begin(receive, source, under_way := queue.SimpleQueue(), connected)
                    _begin(deliver, target, under_way)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        sockets = [listener]
        _begin(serve)
        try:
            yield listener.getsockname()[1]
        finally:
            for each in sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
                each.close()


def _begin(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()
