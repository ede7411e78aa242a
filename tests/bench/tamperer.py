"""A proxy that makes a real daemon misbehave: it changes puts going in, or messages coming out."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from itertools import repeat

import msgpack

from tests.support.wire import frame


class _Relay(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.server.target)) as daemon:
            replies = daemon.makefile("rb")
            while prefix := self.rfile.read(4):
                tag, op, args = msgpack.unpackb(self.rfile.read(int.from_bytes(prefix)))
                if op == "put":
                    next(self.server.changes, lambda _: None)(args)
                daemon.sendall(frame([tag, op, args]))
                prefix = replies.read(4)
                reply = msgpack.unpackb(replies.read(int.from_bytes(prefix)))
                for message in (reply[2] or {}).get("messages", ()):
                    self.server.delivering(message)
                self.wfile.write(frame(reply))


@contextmanager
def tampering(port, change, every=False, delivering=lambda message: None):
    """Yields the proxy's URL. `change` edits the arguments of the first put, or of every one."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as proxy:
        proxy.target, proxy.delivering = port, delivering
        proxy.changes = repeat(change) if every else iter([change])
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield f"qd://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()
