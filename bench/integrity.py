"""Proof that each message arrived once and intact. load/check.c does the same at the wire."""

import random
from collections.abc import Iterable

from click import ClickException

_SERIAL_BYTES = 8
_PLACES = 65521
_STRIDE = 257


class WrongAnswer(ClickException):
    """The server did not do what it confirmed, so the run has no score."""


def judge(
    server: str, *, lost: int, doubled: int, altered: int, misordered: int = 0, overlapped: int = 0
) -> None:
    if lost or doubled or altered:
        raise WrongAnswer(f"{server} failed the check: {lost} lost, {doubled} doubled, {altered} altered")
    if misordered or overlapped:
        raise WrongAnswer(
            f"{server} failed the check of groups: {misordered} out of order, {overlapped} out of turn"
        )


def serial_of(body: bytes) -> int:
    return int.from_bytes(body[:_SERIAL_BYTES])


class Ledger:
    """Issues bodies that can be rebuilt from the serial number that they begin with."""

    def __init__(self, size: int) -> None:
        self._filler_bytes = size - _SERIAL_BYTES
        self._pool = random.randbytes(_PLACES + size)
        self._seen = bytearray()
        self._doubled = 0
        self._altered = 0

    @property
    def awaited(self) -> int:
        return self._seen.count(0)

    def issue(self, count: int) -> list[bytes]:
        first = len(self._seen)
        self._seen += bytes(count)
        return [self._body(serial) for serial in range(first, first + count)]

    def receive(self, bodies: Iterable[bytes | str]) -> None:
        for body in bodies:
            serial = serial_of(body) if isinstance(body, bytes) else len(self._seen)
            if serial >= len(self._seen) or body != self._body(serial):
                self._altered += 1
            elif self._seen[serial]:
                self._doubled += 1
            else:
                self._seen[serial] = 1

    def close(self, server: str) -> None:
        judge(server, lost=self.awaited, doubled=self._doubled, altered=self._altered)

    def _body(self, serial: int) -> bytes:
        place = serial * _STRIDE % _PLACES
        return serial.to_bytes(_SERIAL_BYTES) + self._pool[place : place + self._filler_bytes]
