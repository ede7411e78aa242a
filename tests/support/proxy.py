"""A loopback TCP proxy that breaks the link on request. It knows no protocol, so it suits any server.

with Proxy(daemon.port) as proxy, Client(proxy.url) as client:
    client.ping()
    proxy.drop_reply()
    client.put("mail", "x")
"""

import select
import socket
import threading
import time
from contextlib import suppress


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.silent = False

    def cut(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, target_port, buffer_bytes=None):
        """With small `buffer_bytes`, a client's kernel sees how slow the link is, as with no proxy."""
        self.target_port = target_port  # for new connections; may be changed
        self.delay = 0  # seconds that each piece is held, in both directions
        self.bytes_per_s = None  # of each connection, in both directions
        self.refusing = False  # new connections are closed at once
        self.accepted = 0
        self.dropped_replies = 0
        self.sent = bytearray()  # the last megabyte passed on to the server
        self._dropping = None
        self._frozen = self._closed = False
        self._links, self._threads = [], []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._read_bytes = buffer_bytes or 1 << 16
        if buffer_bytes:
            self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer_bytes)
        self.port = self._listener.getsockname()[1]
        self.url = f"qd://127.0.0.1:{self.port}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def cut(self):
        """Close every open connection."""
        for link in list(self._links):
            link.cut()

    def drop_reply(self, to=b"", then=lambda: None):
        """Once: pass on a request holding these bytes, discard the answer, call `then`, and close."""
        self._dropping = (to, then)

    def silence(self):
        """Open connections carry nothing more, not even a close. New ones work."""
        for link in list(self._links):
            link.silent = True

    def freeze(self):
        """Like a stopped process: connections are accepted, and bytes wait until `thaw`."""
        self._frozen = True

    def thaw(self):
        self._frozen = False

    def _accept(self):
        while not self._closed:
            if not select.select([self._listener], [], [], 0.02)[0]:
                continue
            client, _ = self._listener.accept()
            self.accepted += 1
            thread = threading.Thread(target=self._serve, args=(client,), daemon=True)
            self._threads.append(thread)
            thread.start()

    def _serve(self, client):
        with client, suppress(OSError):
            if self.refusing:
                return
            with socket.create_connection(("127.0.0.1", self.target_port)) as server:
                link = _Link(client, server)
                self._links.append(link)
                try:
                    self._relay(link)
                finally:
                    self._links.remove(link)

    def _relay(self, link):
        for end in (link.client, link.server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        reading, on_reply = [link.client, link.server], None
        while not self._closed:
            for source in select.select(reading, [], [], 0.02)[0]:
                data = source.recv(self._read_bytes)
                time.sleep(self.delay)
                while (self._frozen or link.silent) and not self._closed:
                    time.sleep(0.005)
                if source is link.server:
                    if on_reply and data:
                        self.dropped_replies += 1
                        on_reply()
                    if on_reply or not data:
                        return
                    self._pass_on(link.client, data)
                elif data:
                    if self._dropping and self._dropping[0] in data:
                        on_reply, self._dropping = self._dropping[1], None
                    self._pass_on(link.server, data)
                    self.sent += data
                    del self.sent[: -(1 << 20)]
                else:
                    link.server.shutdown(socket.SHUT_WR)
                    reading.remove(source)

    def _pass_on(self, target, data):
        while data and (rate := self.bytes_per_s) and not self._closed:
            piece, data = data[: rate // 50], data[rate // 50 :]
            target.sendall(piece)
            time.sleep(len(piece) / rate)
        target.sendall(data)

    def close(self):
        self._closed = True
        self._acceptor.join()
        self._listener.close()
        self.cut()
        for thread in self._threads:
            thread.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
