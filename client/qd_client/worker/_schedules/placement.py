"""Which of a worker's logs has a declared schedule. It must be one, since each log that has it fires it.

A schedule stays where it is, so adding a log moves none. A new one goes to the log with the least id, on
which all workers agree, however they order and spell their URLs.
"""

from collections.abc import Callable
from typing import NamedTuple

from qd_client._requests import Args

Key = tuple[str, str]
"""A schedule's queue and name."""


class _Listing(NamedTuple):
    log_id: str
    stored: dict[Key, Args]


class Placement:
    """Logs go by the number of their `Place`."""

    def __init__(self, log_count: int) -> None:
        self.log_count = log_count
        self.watchers: dict[int, Callable[[], None]] = {}
        """Each is called when there is news of another log."""
        self.has_absentee = False
        """Whether a log has failed before it had shown its schedules."""
        self._listings: dict[int, _Listing] = {}

    @property
    def is_known(self) -> bool:
        return len(self._listings) == self.log_count

    def note_listing(self, number: int, log_id: str | None, stored: dict[Key, Args]) -> None:
        before = self._listings.get(number)
        listing = self._listings[number] = _Listing(log_id or "", stored)
        if not before or before.log_id != listing.log_id:
            self._tell_others(number)

    def note_failure(self, number: int) -> None:
        if number not in self._listings and not self.has_absentee:
            self.has_absentee = True
            self._tell_others(number)

    def _tell_others(self, number: int) -> None:
        for other, tell in self.watchers.items():
            if other != number:
                tell()

    def belongs(self, key: Key, number: int) -> bool | None:
        """None while a log that has not answered may have it."""
        if holders := [at for at, listing in self._listings.items() if key in listing.stored]:
            return number in holders
        if not self.is_known:
            return None
        return self._listings[number].log_id == min(it.log_id for it in self._listings.values())

    def is_spare(self, key: Key, number: int) -> bool:
        """Whether it fires in this log and in one with a lesser id. So all workers name the same copy."""
        firing = {
            it.log_id for it in self._listings.values() if key in it.stored and not it.stored[key]["paused"]
        }
        log_id = self._listings[number].log_id
        return log_id in firing and log_id != min(firing)
