"""A loopback TCP proxy that a test can make lose data, cut connections or switch servers."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, address):
        self.address_behind = address
        self.losing_requests = self.losing_replies = False
        self.accepted = 0
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Break every connection. New ones lose nothing."""
        sockets, self._sockets = self._sockets, []
        self.losing_requests = self.losing_replies = False
        for each in sockets:
            _hang_up(each)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _hang_up(self._listener)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=[self._listener.accept()[0]], daemon=True).start()

    def _join(self, near):
        host, port = self.address_behind.split(":")
        with near, suppress(OSError), socket.create_connection((host, int(port))) as far:
            self.accepted += 1
            self._sockets += [near, far]
            replies = threading.Thread(target=self._pump, args=[far, near, "losing_replies"], daemon=True)
            replies.start()
            self._pump(near, far, "losing_requests")
            replies.join()

    def _pump(self, source, sink, losing):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if not getattr(self, losing):
                    sink.sendall(data)
        _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
