"""urllib3's connections, on sockets that stay ours whatever the program does.

The program may have replaced Python's sockets by gevent's, which work on one thread only. It may
also close a socket that waits in the pool, and open a file of its own under that number.
"""

from __future__ import annotations

from typing import Any

import urllib3
from urllib3 import exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection

from progcache.system.descriptors import Descriptor
from progcache.unpatched import copy_of

_socket, _select = copy_of("socket"), copy_of("select")


class _PlainConnection(HTTPConnection):
    _descriptor: Descriptor | None = None

    def _new_conn(self) -> Any:
        try:
            opened = _socket.create_connection((self.host, self.port), self.timeout)
        except _socket.gaierror as error:
            raise exceptions.NameResolutionError(self.host, self, error) from error
        except TimeoutError as error:
            raise exceptions.ConnectTimeoutError(self) from error
        except OSError as error:
            raise exceptions.NewConnectionError(self, str(error)) from error
        opened.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        self._descriptor = Descriptor(opened.fileno(), is_socket=True)
        return opened

    @property
    def is_connected(self) -> bool:
        """The pool asks this before each reuse. Something to read means that the server is gone."""
        if self.sock is None or self._is_lost():
            return False
        if not hasattr(_select, "poll"):  # Windows
            return not _select.select([self.sock], [], [], 0)[0]
        waiting = _select.poll()
        waiting.register(self.sock, _select.POLLIN)
        return not waiting.poll(0)

    def close(self) -> None:
        if self.sock is not None and self._is_lost():
            self.sock.detach()
        super().close()

    def _is_lost(self) -> bool:
        return self._descriptor is not None and not self._descriptor.is_ours


class _TlsConnection(_PlainConnection, HTTPSConnection):
    pass


class _ConnectionPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _PlainConnection


class _TlsConnectionPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _TlsConnection


POOLS = {"http": _ConnectionPool, "https": _TlsConnectionPool}
