"""A scripted peer on loopback, for what a healthy daemon does not do on demand."""

import contextlib
import socket
import threading

import msgpack

from tests.support.wire import Refused, frame


class HangUp(Exception):
    """Raised by a script to close the connection without a reply."""


def refuse(code, **details):
    raise Refused({"code": code, "message": f"scripted {code}", **details})


def leader(op, args):
    return {"put": {"ids": [7]}, "take": {"messages": []}, "pop": {"messages": []}}.get(op, {})


class Peer:
    """`script(op, args)` returns a result, returns None for silence, or raises Refused or HangUp."""

    def __init__(self, script=leader, *, tls=None, family=socket.AF_INET, address=("127.0.0.1", 0)):
        self.script, self.requests, self._tls = script, [], tls
        self._listener = socket.create_server(address, family=family)
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._open = True
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def seen(self, wanted):
        """The arguments of each request for that op."""
        return [args for op, args in self.requests if op == wanted]

    def _accept(self):
        self._listener.settimeout(0.02)
        while self._open:
            with contextlib.suppress(TimeoutError):
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, link):
        with contextlib.suppress(OSError, HangUp), link:
            if self._tls:
                link = self._tls.wrap_socket(link, server_side=True)
            with link, link.makefile("rb") as stream:
                while prefix := stream.read(4):
                    self._answer(link, *msgpack.unpackb(stream.read(int.from_bytes(prefix, "big"))))

    def _answer(self, link, tag, op, args):
        self.requests.append((op, args))
        try:
            if (result := self.script(op, args)) is not None:
                link.sendall(frame([tag, None, result]))
        except Refused as refusal:
            link.sendall(frame([tag, refusal.error, None]))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open = False
        self._acceptor.join()
        self._listener.close()


def losing_first_replies(wire, *ops):
    """A script that relays to a real daemon, and hangs up in place of the first reply to each of `ops`."""
    left = set(ops)

    def relay(op, args):
        result = wire.call(op, **args)
        if op in left:
            left.remove(op)
            raise HangUp
        return result

    return relay


@contextlib.contextmanager
def closed_port():
    """An address that refuses connections, held so that nobody else can listen on it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def sparse_pages(op, args):
    """A script whose listings are [1, 2, 3], in pages that are empty or short before the last."""
    if op == "hello":
        return {}
    pages = {None: ([], "a"), "a": ([1], "b"), "b": ([], "c"), "c": ([2, 3], None)}
    items, cursor = pages[args.get("cursor")]
    return {op: items, "cursor": cursor}
