"""The wire codec, shared with the daemon: a 4-byte big-endian length, then one msgpack value."""

import struct
from collections.abc import Callable
from typing import Any

import msgpack

VERSION = 1
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 7733
PREFIX = struct.Struct(">I")


def frame_encoder() -> Callable[[Any], bytes]:
    """Return a function that frames a value. It reuses a buffer, so it serves one thread at a time."""
    pack, prefix = msgpack.Packer().pack, PREFIX.pack

    def encode(value: Any) -> bytes:
        payload: bytes = pack(value)
        return prefix(len(payload)) + payload

    return encode


Reply = tuple[int | None, dict[str, Any] | None, dict[str, Any]]


class NotQd(ConnectionError):
    """The other end sent something that is no reply."""

    def __init__(self) -> None:
        super().__init__("it does not answer in qd's protocol; check the port, and qd:// against qds://")


class ReplyReader:
    """Turns the bytes of one connection into replies."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        # Until the first reply, so that another protocol's greeting is not taken for a huge length.
        self._longest = 1 << 20

    @property
    def mid_reply(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes) -> list[Reply]:
        buffer = self._buffer
        if not buffer and len(data) > 4 and PREFIX.unpack_from(data)[0] == len(data) - 4:
            return [self._decode(data[4:])]
        buffer += data
        replies = []
        while len(buffer) >= 4:
            end = 4 + PREFIX.unpack_from(buffer)[0]
            if end > self._longest:
                raise NotQd
            if end > len(buffer):
                break
            replies.append(self._decode(buffer[4:end]))
            del buffer[:end]
        return replies

    def _decode(self, payload: bytes | bytearray) -> Reply:
        try:
            tag, error, result = msgpack.unpackb(payload)
        except Exception as cause:  # msgpack's errors share no narrower base
            raise NotQd from cause
        if type(result if error is None else error) is not dict:
            raise NotQd
        self._longest = 1 << 33
        return tag, error, result
