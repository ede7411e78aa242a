"""A proxy that knows qd's frames, so that a fault strikes at one exact request or reply."""

import socket
import threading
from collections import Counter
from contextlib import suppress

import msgpack

from tests.support.proxy import Proxy


class Hold:
    """The next request for an op, or the reply to it, which the relay keeps until it is told what to do."""

    def __init__(self, relay, op, of_reply):
        self._relay, self.op, self.of_reply = relay, op, of_reply
        self.frame = None
        self._decided, self._done = threading.Event(), threading.Event()
        self._cut_after = None

    def pass_on(self):
        self._relay.refusing = False
        self._decided.set()
        if self.frame:
            self._done.wait()

    def cut(self, after_bytes=0):
        """Close the connection, with only so much of the frame passed on."""
        self._cut_after = after_bytes
        self.pass_on()

    def keep(self, frame, link, target):
        self._relay.refusing = True  # Or an impatient client could get round the fault before it strikes.
        self.frame = frame
        self._decided.wait()
        with suppress(OSError):
            target.sendall(frame[: self._cut_after])
        if self._cut_after is not None:
            link.cut()
        self._done.set()


class Relay(Proxy):
    def __init__(self, target_port):
        self.requests = Counter()  # by op
        self._holds, self._armed = [], None
        super().__init__(target_port)

    def hold(self, op, of_reply):
        self._armed = Hold(self, op, of_reply)
        self._holds.append(self._armed)
        return self._armed

    def _relay(self, link):
        for end in (link.client, link.server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        awaited = {}  # holds, by the tag of their reply

        def hold_of_request(tag, op, _args):
            self.requests[op] += 1
            hold = self._armed
            if hold is None or hold.op != op:
                return None
            self._armed = None
            if hold.of_reply:
                awaited[tag] = hold
                return None
            return hold

        def hold_of_reply(tag, _error, _result):
            return awaited.pop(tag, None)

        replies = threading.Thread(target=self._carry, args=(link, link.server, link.client, hold_of_reply))
        replies.start()
        self._carry(link, link.client, link.server, hold_of_request)
        replies.join()

    def _carry(self, link, source, target, hold_of):
        with suppress(OSError), source.makefile("rb") as stream:
            while not self._closed and (frame := _read_frame(stream)):
                hold = None
                with suppress(ValueError, TypeError):  # The daemon tells the client what is wrong with it.
                    hold = hold_of(*msgpack.unpackb(frame[4:], unicode_errors="replace"))
                if hold:
                    hold.keep(frame, link, target)
                else:
                    self._pass_on(target, frame)
        link.cut()

    def close(self):
        for hold in self._holds:
            hold.cut()
        super().close()


def _read_frame(stream):
    prefix = stream.read(4)
    size = int.from_bytes(prefix, "big")
    payload = stream.read(size)
    return prefix + payload if len(prefix) == 4 and len(payload) == size else None
