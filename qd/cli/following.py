"""The latest readings of one log or several. Each has a thread, so one that hangs holds up nothing."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from qd.cli.activity import Activity, Reading, Row, summed_rows
from qd.cli.logs import address_of, log_of
from qd_client import Client, QdError

_PATIENCE_S = 3


class _Follower:
    def __init__(self, client: Client, activity: Activity) -> None:
        self._client, self._activity = client, activity
        self.address = address_of(client)
        self.latest: tuple[str, Reading] | None = None
        """With the id of the log that it is of."""
        self.failure: Exception | None = None

    def follow(self, every_s: float, tried: threading.Semaphore, stopped: threading.Event) -> None:
        while not stopped.is_set():
            try:
                self.latest, self.failure = (log_of(self._client), self._activity.read()), None
                every_s = self.latest[1].every_s
            except Exception as error:  # The screen shows it or, if it is a bug, raises it.
                self.failure = error
            tried.release()
            stopped.wait(every_s)

    def why_absent(self) -> str:
        if isinstance(failure := self.failure, QdError):
            return f"Trying again: {failure.message}"
        if failure:
            raise failure
        if not self.latest:
            return "No answer yet."
        _, reading = self.latest
        is_late = time.monotonic() > reading.at + reading.every_s + _PATIENCE_S
        return "The daemon is not answering." if is_late else ""


class Overview:
    """The sum over the logs that answer. While none does, the last sum stands."""

    def __init__(self, followers: list[_Follower]) -> None:
        self._followers = followers
        self._times: list[float] = []
        self.is_of_several = len(followers) > 1
        self.readings: dict[str, Reading] = {}
        self.rows: list[Row] = []
        self.missing = 0
        self.trouble = ""

    def refresh(self) -> object:
        """Returns a value that changes whenever there is something new to show."""
        present, troubles = [], []
        for follower in self._followers:
            trouble = follower.why_absent()
            if not trouble and (latest := follower.latest):
                present.append(latest)
                trouble = "The disk is full, so puts are refused." if latest[1].daemon["disk_full"] else ""
            if trouble:
                troubles.append((follower.address, trouble))
        if not present and not self.readings:
            present = [follower.latest for follower in self._followers if follower.latest]
        if present and (times := [reading.at for _, reading in present]) != self._times:
            self._times, self.readings, self.rows = times, dict(present), summed_rows(present)
        self.missing = len(self._followers) - len(present)
        self.trouble = self._in_one_line(troubles)
        return self._times, self.trouble

    def _in_one_line(self, troubles: list[tuple[str, str]]) -> str:
        """The addresses come first, since the screen cuts off the end."""
        if not troubles:
            return ""
        addresses, reasons = zip(*troubles, strict=True)
        said = " ".join(dict.fromkeys(reasons))
        return f"{' and '.join(addresses)}: {said}" if self.is_of_several else said


@contextmanager
def following(activities: Mapping[Client, Activity], interval_s: float) -> Iterator[Overview]:
    """Begins once any log has answered, and fails if none can be read."""
    followers = [_Follower(client, activity) for client, activity in activities.items()]
    tried, stopped = threading.Semaphore(0), threading.Event()
    try:
        for follower in followers:
            threading.Thread(target=follower.follow, args=(interval_s, tried, stopped), daemon=True).start()
        while not any(follower.latest for follower in followers):
            failures = [follower.failure for follower in followers if follower.failure]
            if len(failures) == len(followers):
                raise failures[0]
            tried.acquire()
        yield Overview(followers)
    finally:
        stopped.set()
