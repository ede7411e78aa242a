"""Tells a dead connection from a slow one. Both clients look at a waiting connection once each *tick*.

A connection is pinged after one heartbeat of silence, and left after two. But a ping queues behind an
upload, so there are two more signs of life:

- The kernel reports that the peer goes on acknowledging bytes.
- A proxy or a tunnel may accept a whole upload at once and pass it on slowly, which the kernel cannot see.
  So while a slow link could still be carrying it, a *probe* greets the daemon on a second connection.

Silence is counted in ticks, so that time for which this process was blocked is not blamed on the daemon.
"""

import socket
import struct
import sys
from enum import Enum, auto
from typing import NamedTuple

TICKS_PER_HEARTBEAT = 4
_PING_TICK, _PROBE_TICK, _LAST_TICK = 4, 6, 8
_SLOWEST_LINK_BYTES_PER_S = 8_000
_LARGEST_PROXY_BUFFER = 4 << 20
# From Linux's `struct tcp_info`: bytes_acked, notsent_bytes, bytes_sent and bytes_retrans.
_TCP_INFO = struct.Struct("=120xQ16xI52xQQ")


class Step(Enum):
    WAIT = auto()
    PING = auto()
    PROBE = auto()
    LEAVE = auto()


class _Upload(NamedTuple):
    acknowledged: int = 0
    backlog: int = 0
    """Bytes in the kernel that the peer has yet to acknowledge."""
    held_back: bool = False
    """The link, or the peer, has no room for some of those."""


def _upload(sock: socket.socket) -> _Upload:
    if sys.platform != "linux":
        return _Upload()
    try:
        info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        acknowledged, unsent, sent, resent = _TCP_INFO.unpack(info)
    except (OSError, struct.error):  # a Unix socket, or a kernel before 4.19
        return _Upload()
    return _Upload(acknowledged, unsent + sent - resent - acknowledged, unsent > 0)


class Watch:
    def __init__(self, tick_s: float) -> None:
        self._tick_s = tick_s
        self._quiet_ticks = 0
        self._ticks_since_movement = 0
        self._upload = _Upload()

    def moved(self) -> None:
        """Bytes have passed on the connection itself."""
        self._quiet_ticks = self._ticks_since_movement = 0

    def probe_answered(self) -> None:
        self._quiet_ticks = 0

    def uploading(self, sock: socket.socket) -> bool:
        """Whether the link has worked on a backlog since the last tick.

        A frozen daemon's kernel acknowledges too, but at once: small requests leave no backlog there.
        """
        before, self._upload = self._upload, _upload(sock)
        progress = self._upload.acknowledged - before.acknowledged
        return progress > 0 and (before.held_back or progress < before.backlog)

    def tick(self, bytes_in_transit: int) -> Step:
        """`bytes_in_transit` is the size of the requests that the daemon may not have received yet."""
        self._quiet_ticks += 1
        self._ticks_since_movement += 1
        if self._quiet_ticks == _PING_TICK:
            return Step.PING
        if self._quiet_ticks == _PROBE_TICK:
            transit_s = min(bytes_in_transit, _LARGEST_PROXY_BUFFER) / _SLOWEST_LINK_BYTES_PER_S
            if transit_s > (self._ticks_since_movement + _LAST_TICK - _PROBE_TICK) * self._tick_s:
                return Step.PROBE
        return Step.LEAVE if self._quiet_ticks >= _LAST_TICK else Step.WAIT
