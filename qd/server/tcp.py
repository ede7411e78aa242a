"""The stream server: frames in, replies out, and a bound on what any client can make the daemon hold."""

import asyncio
import os
import socket
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from msgpack import unpackb

from qd.errors import Refusal
from qd.ops.decoding import Payload, Undecodable, bad_frame, cut_pings, decode_request
from qd.settings.access import Guard
from qd.settings.config import KIB
from qd.writer.output import in_transit
from qd.writer.session import Reply, Session
from qd_client._wire import PREFIX

if TYPE_CHECKING:
    from qd.server.hub import Hub

# A connection may buffer this much by itself. Beyond that it draws on a budget that all share.
_OWN_BYTES = 64 * KIB
# A transport keeps all of a write until its last byte has left, and under TLS does not even report it.
_WRITE_BYTES = 256 * KIB
# Closing on a peer that still sends would reset the connection, and could destroy its last replies.
_LINGER_S = 2.0
_ARRIVAL_CHECK_S = 0.05
# What a connection gets until it has shown a token that is required.
HELLO_S = 5.0
_HELLO_BYTES = 4 * KIB
_HELLO_REQUESTS = 64
_COPIED_BYTES = 2 * KIB
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}

_length_at, _prefix = PREFIX.unpack_from, PREFIX.pack
_PREFIX_OF_SMALL_READ = {PREFIX.size + length: _prefix(length) for length in range(_COPIED_BYTES)}


class Connection(Session, asyncio.Protocol):
    # From thirty attributes on, CPython would otherwise look each one up slowly.
    __slots__ = (
        "_at_end_of_input",
        "_closed",
        "_dispatcher",
        "_finishing",
        "_hello_requests",
        "_hello_timer",
        "_hub",
        "_input",
        "_is_tcp",
        "_large",
        "_largest_frame",
        "_needed",
        "_output",
        "_packer",
        "_peer_may_send",
        "_submit",
        "_transport",
        "_unanswered",
        "paused",
    )

    def __init__(self, hub: "Hub", transient: bool) -> None:
        super().__init__("local", transient, hub.output, hub.node.trail)
        self._hub, self._dispatcher = hub, hub.node.dispatcher
        self._submit, self._packer = self._dispatcher.submit, hub.packer
        self._largest_frame = hub.node.limits.frame
        self._transport: asyncio.Transport
        self._input = bytearray()
        self._needed = 0
        """How long `_input` must be to hold a whole frame."""
        self._large = False
        self._output: deque[bytes] = deque()
        self._unanswered = 0
        self._at_end_of_input = self._finishing = self._closed = self._peer_may_send = False
        self.paused = self._is_tcp = False
        self.peers = hub.connections
        self._hello_timer: asyncio.TimerHandle | None = None
        self._hello_requests = _HELLO_REQUESTS
        if hub.keyring:
            self.guard = Guard(hub.keyring)
            self._submit, self._largest_frame = self._submit_before_hello, _HELLO_BYTES

    @property
    def buffered(self) -> int:
        return len(self._input)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_OWN_BYTES)
        hub = self._hub
        hub.connections.add(self)
        if isinstance(peer := transport.get_extra_info("peername"), tuple):
            self.name = self.address = f"{peer[0]}:{peer[1]}"
            self._is_tcp = True
            _keep_alive(transport.get_extra_info("socket"))
        if len(hub.connections) > (limit := hub.node.limits.connections):
            message = f"the daemon has its limit of {limit} connections; try again later"
            self._unanswered += 1
            self.send([(None, Refusal("busy", message).error, None)])
            self._transport.close()
        elif self._dispatcher is not hub.node.dispatcher:
            self.abort()
        elif hub.draining:
            self.finish()
        elif self.guard:
            late = f"no `hello` with a valid token came within {HELLO_S:g} seconds"
            self._hello_timer = asyncio.get_running_loop().call_later(HELLO_S, self._expel, late)

    def data_received(self, data: bytes) -> None:
        if self._finishing:
            self._peer_may_send = True
        elif self._input or self.paused:
            self._input += data
            if self.paused:
                self._answer_pings()
            elif len(self._input) >= self._needed:
                self._serve_input()
        elif data[:4] == _PREFIX_OF_SMALL_READ.get(len(data)) and len(data) <= self._largest_frame:
            # Nearly every read is one small, sound frame, and needs none of the care that `_serve` takes.
            try:
                tag, op, args = unpackb(data[4:])
            except Exception:
                tag = None
            if type(tag) is not int or tag < 0 or type(op) is not str:
                self._serve(data)
                return
            self._unanswered += 1
            if not self._submit(self, tag, op, args):
                self._unanswered -= 1
                self._pause()
                self._keep(data, len(data))
        else:
            self._serve(data)

    def _serve_input(self) -> None:
        data, self._input = self._input, bytearray()
        self._serve(data)

    def _serve(self, data: bytes | bytearray) -> None:
        """Submit every whole frame, and keep the rest."""
        at, size, needed = 0, len(data), 4
        while size - at >= 4:
            (length,) = _length_at(data, at)
            end = at + 4 + length
            if length > self._largest_frame:
                self.refuse(self._over_limit(length))
                return
            if end > size:
                needed += length
                break
            payload = data[at + 4 : end] if length < _COPIED_BYTES else memoryview(data)[at + 4 : end]
            try:
                tag, op, args = decode_request(payload)
            except Undecodable as problem:
                if problem.tag is None or self._hello_timer:
                    self.refuse(problem.error)
                    return
                tag, op, args = problem.tag, "", Refusal(**problem.error)
            self._unanswered += 1
            if not self._submit(self, tag, op, args):
                # It waits as bytes, and within the budget: decoded, it could be 72 times the size.
                self._unanswered -= 1
                needed += length
                self._pause()
                break
            at = end
        if self._large and at:
            self._large = False
            self._hub.input.end(self)
        if at < size:
            self._keep(memoryview(data)[at:], needed)

    def _keep(self, rest: Payload, needed: int) -> None:
        self._input, self._needed = bytearray(rest), needed
        if needed > 2 * _OWN_BYTES:
            self._large = True
            if not self._hub.input.begin(self, needed):
                self._pause()
        elif self.paused and self._dispatcher.is_making_room:
            self._answer_pings()

    def _answer_pings(self) -> None:
        """Making room takes a while, and a client that gave up on the daemon would lose what it pops."""
        listens = self._dispatcher.is_making_room and not (self._large or self.congested or self._hello_timer)
        if listens and (tags := cut_pings(self._input)):
            self._unanswered += len(tags)
            self.send([(tag, None, {}) for tag in tags])
        if self._transport.is_closing() or self._at_end_of_input:
            return
        if listens and len(self._input) < _OWN_BYTES:
            self._transport.resume_reading()
        else:
            self._transport.pause_reading()

    def _over_limit(self, length: int) -> dict[str, Any]:
        if not self._hello_requests:
            return Refusal("unauthorized", "too many requests came before `hello` with a valid token").error
        until = " before `hello` with a valid token" if self._hello_timer else ""
        return bad_frame(f"a frame of {length} bytes is over the limit of {self._largest_frame}{until}").error

    def _pause(self) -> None:
        if not self.paused and not self._transport.is_closing():
            self._transport.pause_reading()
        self.paused = True

    def resume(self) -> None:
        if self._closed or self.congested:
            return
        if self.paused and not self.ended:
            self.paused = False
            self._serve_input()
            if not self.paused and not self._at_end_of_input and not self._transport.is_closing():
                self._transport.resume_reading()
        if self._finishing and not self.paused:
            self._end()

    def pause_writing(self) -> None:
        self.congested = True
        if not self._output:
            self._note_unread()
        if not self.ended:
            self._pause()

    def resume_writing(self) -> None:
        self.congested = False
        self._write_output()
        if self.congested:
            return
        if not self.ended:
            self._dispatcher.caught_up(self)
        elif self._unanswered <= 0:
            asyncio.get_running_loop().call_soon(self._close)

    def send(self, replies: list[Reply]) -> None:
        if len(replies) == 1 and not replies[0][1]:
            self._unanswered -= 1
            payload = self._packer.pack(replies[0])
            data = _prefix(len(payload)) + payload
        else:
            self._unanswered -= len(replies)
            for _, error, _ in replies:
                if error:
                    self._hub.node.refusals[error["code"]] += 1
            data = b"".join(map(self._hub.encode, replies))
        if self.congested or len(data) > _WRITE_BYTES:
            self._output += [data[at : at + _WRITE_BYTES] for at in range(0, len(data), _WRITE_BYTES)]
            self._write_output()
        else:
            try:
                self._transport.write(data)
            except RuntimeError:  # uvloop's word for a closed transport.
                return
        if self.ended and not self._unanswered:
            self._close()

    def _write_output(self) -> None:
        output, transport = self._output, self._transport
        while output and not self.congested and not transport.is_closing():
            transport.write(output.popleft())
        if self._closed or transport.is_closing():
            output.clear()
        self._note_unread()

    def _note_unread(self) -> None:
        # A congested transport holds about one write.
        size = sum(map(len, self._output)) + _WRITE_BYTES if self.congested and not self._closed else 0
        self.budget.note_unread(self, size, self._transport)

    # Tokens.

    def _submit_before_hello(self, session: Session, tag: int, op: str, args: Any) -> bool:
        if not self._dispatcher.submit(session, tag, op, args):
            return False
        if self.guard and self.guard.token:
            self._stop_hello_timer()
            self._submit, self._largest_frame = self._dispatcher.submit, self._hub.node.limits.frame
        else:
            self._hello_requests -= 1
            self._largest_frame = _HELLO_BYTES if self._hello_requests else 0
        return True

    def _stop_hello_timer(self) -> None:
        if self._hello_timer:
            self._hello_timer.cancel()
            self._hello_timer = None

    def refresh_token(self) -> None:
        if not self.guard or not self.guard.refresh():
            return
        if self.guard.token is None:
            self._expel("this connection's token was revoked")
        elif self.waiting or self.watching:
            self._dispatcher.dismiss_waiters(self)

    def _expel(self, reason: str) -> None:
        if not self.ended:
            self.refuse(Refusal("unauthorized", reason).error)
        # Not reading its replies must not be a way to stay.
        asyncio.get_running_loop().call_later(_LINGER_S, self.abort)

    # Ending.

    def refuse(self, error: dict[str, Any]) -> None:
        """Say why no more will be read, answer what came before, and close."""
        self._unanswered += 1
        self._dispatcher.refuse(self, None, error)
        self._finishing = self._peer_may_send = True
        self._end()

    def finish(self) -> None:
        """Read no more, but answer every request that has arrived."""
        self._finishing = True
        if not self.paused:
            self._end()

    def stop_serving(self) -> None:
        """As `finish`, but the requests that await their turn are not carried out."""
        self._finishing = True
        self._end()

    def abandon(self) -> None:
        """No more replies will come. Those that have come are still delivered."""
        if self._output or in_transit(self._transport):
            self.stop_serving()
            self._unanswered = 0
            self._close()
        else:
            self.abort()

    def eof_received(self) -> bool:
        self._at_end_of_input = True
        if self.ended and not self._unanswered:
            self._close()
        else:
            self.finish()
        # TLS has no half-closed connections.
        return self._transport.can_write_eof()

    def _end(self) -> None:
        if not self.ended:
            self._input = bytearray()
            self._hub.input.end(self)
            self._dispatcher.end(self, by_client=not self._hub.draining)
            if not self._unanswered:
                self._close()

    def _close(self) -> None:
        transport = self._transport
        if transport.is_closing() or self._output:
            return
        # After a close, one more byte from the peer would make the kernel drop all that it has yet to send.
        may_reset = self._is_tcp and not self._at_end_of_input
        if in_transit(transport) if may_reset else transport.get_write_buffer_size():
            if self.paused and not self._at_end_of_input:
                self.paused = False
                transport.resume_reading()
            self.budget.note_unread(self, transport.get_write_buffer_size() or 1, transport)
            asyncio.get_running_loop().call_later(_ARRIVAL_CHECK_S, self._close)
        elif self._peer_may_send and not self._at_end_of_input and transport.can_write_eof():
            transport.write_eof()
            asyncio.get_running_loop().call_later(_LINGER_S, transport.close)
        else:
            transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def leave_parent(self) -> None:
        """After a fork, the peer must see the parent hang up. The transport keeps a descriptor to close."""
        with suppress(OSError), open(os.devnull) as nothing:
            if link := self._transport.get_extra_info("socket"):
                os.dup2(nothing.fileno(), link.fileno(), inheritable=False)

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed = True
        self._output.clear()
        self._stop_hello_timer()
        self._end()
        self._hub.leave(self)


def _keep_alive(link: socket.socket) -> None:
    """A peer that vanishes must not keep its waiters and leases for ever."""
    with suppress(OSError):
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
