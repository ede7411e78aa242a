"""Brings the daemon's schedules into line with those that the code declares, and reports the rest.

It writes at the start, when the code changes and when the log does. It never keeps watch over the schedules
and never removes one, since old and new code run together in a deploy, and would undo each other's work.
Each of several logs has a registrar, and they share a `Placement`.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from qd_client import Busy, DiskFull, Forbidden, QdError, UnknownOp
from qd_client._channel import Channel
from qd_client._listings import list_all_async
from qd_client._patience import OUTAGES, PAUSE_S
from qd_client._requests import Args
from qd_client.worker._endings import Place, PlacedLog
from qd_client.worker._link import Manifest
from qd_client.worker._schedules.commands import add_command, command
from qd_client.worker._schedules.declaration import JOB_TERMS, PREFIX
from qd_client.worker._schedules.ownership import OWNER_HEADER, Owner
from qd_client.worker._schedules.placement import Key, Placement

_LOOK_S = 0.5  # At the connection's log id, which costs no request.
_LONGEST_PAUSE_S = 5.0
_DEFAULTS = {"tz": "UTC", "missed": "once", "overlap": "allow", "priority": 0}
_TERMS = ("cron", "every_ms", "start_at_ms", *JOB_TERMS, *_DEFAULTS)


def _key(schedule: Args) -> Key:
    return schedule["queue"], schedule["name"]


def _label(schedule: Args) -> str:
    return f"schedule {schedule['name']!r} of queue {schedule['queue']!r}"


def _terms(schedule: Args) -> Args:
    """All that decides when it fires, and with which job."""
    headers = schedule.get("headers", {}) | {OWNER_HEADER: None}
    return {term: schedule.get(term, _DEFAULTS.get(term)) for term in _TERMS} | {"headers": headers}


def _differences(request: Args, stored: Args | None) -> str:
    if stored is None:
        return ""
    ours, theirs = _terms(request), _terms(stored)
    told = [
        f"other {term}" if term in ("body", "headers") else f"{term} {theirs[term]!r} in place of {value!r}"
        for term, value in ours.items()
        if value != theirs[term]
    ]
    return f" (the daemon has {', '.join(told)})"


def _owner_of(schedule: Args) -> str | None:
    headers: dict[str, str] = schedule.get("headers", {})
    return headers.get(OWNER_HEADER)


def _is_paused(stored: Args | None) -> bool:
    return bool(stored and stored["paused"])


class Registrar:
    def __init__(
        self,
        channel: Channel,
        place: Place,
        placement: Placement,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        on_open: Callable[[], None],
    ) -> None:
        self._log, self._number, self._placement = PlacedLog(place), place.number, placement
        placement.watchers[place.number] = self._look_again
        self._channel, self._spawn, self._on_open = channel, spawn, on_open
        self.holds_takes = False
        """Until the first try is over, so that a worker which cannot start runs no job."""
        self.is_strict = True
        """Whether a refusal ends the worker. Once it has started, its jobs matter more."""
        self._owners: list[Owner] = []
        self._wanted: list[Args] = []
        self._registered: list[Args] = []
        """News of another log is no reason to write these again."""
        self._is_due = self._is_running = False
        self._turn, self._news = asyncio.Lock(), asyncio.Event()
        self._log_id: str | None = None
        self._warned: set[Key] = set()
        """Those of which the log has said that they are not declared, or have to wait."""
        self._said: set[tuple[Key, str]] = set()

    def declare(self, manifest: Manifest) -> None:
        """Each child says the same, unless the code has changed."""
        owners = [Owner(*fields) for fields in manifest.owners]
        if owners == self._owners:
            return
        self._owners, self._wanted, self._is_due = owners, [], True
        self._registered = []
        for request in (it for owner in owners for it in owner.requests):
            if request["queue"] in manifest.queues:
                self._wanted.append(request)
            else:
                self._log.info("%s is left to the workers that serve that queue", _label(request))
        self._news.set()
        if not self._is_running:
            self._is_running, self.holds_takes = True, bool(self._wanted)
            self._spawn(self._run())

    def creates(self, queue: str) -> bool:
        return any(request["queue"] == queue for request in self._wanted)

    def note_failure(self) -> None:
        """Of one among several logs. By its return, the worker has long started."""
        self.is_strict = False
        self._placement.note_failure(self._number)

    def _look_again(self) -> None:
        if self._wanted:
            self._is_due = True
            self._news.set()

    async def finish(self) -> None:
        """A burst's last try, since it may have freed the disk, or have ended before the first."""
        try:
            await self._catch_up()
        except OUTAGES:
            if self._wanted:
                raise

    async def _run(self) -> None:
        pause_s = PAUSE_S
        while True:
            self._news.clear()
            with suppress(*OUTAGES):  # The takes tell of it.
                await self._catch_up()
            if self.holds_takes:
                self.holds_takes = False
                self._on_open()
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S) if self._is_due else PAUSE_S
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_s if self._is_due else _LOOK_S if self._wanted else None):
                    await self._news.wait()
            if self._wanted and self._connected_log_id() != self._log_id:
                self._is_due, self._registered = True, []

    def _connected_log_id(self) -> str | None:
        connection = self._channel._connection
        return connection.greeting.log_id if connection else None

    async def _catch_up(self) -> None:
        async with self._turn:
            if not self._is_due:
                return
            self._is_due = False
            try:
                refusals = await self._reconcile()
            except OUTAGES:
                self._is_due = True
                raise
            if refusals and self.is_strict:
                raise refusals[0]
            # The start is not over while a new schedule may yet come here.
            if refusals or self._placement.is_known or self._placement.has_absentee:
                self.is_strict = False
            for refusal in refusals:
                self._log.error("%s", refusal.message)

    async def _request(self, op: str, args: Args) -> Args:
        """Without retries: each try compares anew, and no take waits for an outage's end to report it."""
        return await self._channel.request(op, dict(args), 0)

    async def _reconcile(self) -> list[QdError]:
        owners, wanted = self._owners, self._wanted
        try:
            await self._request("ping", {})  # Connects, so that a change of log from here on is noticed.
            self._log_id = self._connected_log_id()
            listed = await list_all_async(self._request, "schedules", {"prefix": PREFIX})
        except OUTAGES:
            raise
        except UnknownOp:
            too_old = UnknownOp("this worker declares schedules, and the daemon has none; upgrade the daemon")
            return [too_old] if wanted else []
        except QdError as error:
            if self._placement.log_count > 1:  # One log's refusal does not end the worker.
                self.note_failure()
            return [error] if wanted else []
        stored = {_key(it): it for it in listed}
        self._report_undeclared(owners, stored)
        self._placement.note_listing(self._number, self._log_id, stored)
        return await self._register_all([it for it in wanted if self._is_to_register(it)], stored)

    def _report_undeclared(self, owners: list[Owner], stored: dict[Key, Args]) -> None:
        declared = {_key(it) for owner in owners for it in owner.requests}
        declared |= {(queue, name) for owner in owners for queue, name in owner.of_neighbours}
        for key in sorted(stored.keys() - declared - self._warned):
            if any(owner.claims(stored[key]) for owner in owners):
                self._warned.add(key)
                self._log.warning(
                    "%s %s, but this code does not declare it; unless a newer version does, run: %s",
                    _label(stored[key]),
                    "is paused" if stored[key]["paused"] else "still fires",
                    command("rm", stored[key]),
                )

    def _is_to_register(self, request: Args) -> bool:
        key, placement = _key(request), self._placement
        belongs = placement.belongs(key, self._number)
        if belongs is None and placement.has_absentee:
            self._warn_once(key, "%s is not in this log, and waits for one that may have it", _label(request))
        elif placement.is_spare(key, self._number):
            self._warn_once(
                key,
                "%s fires here as well as in another log; "
                "unless that is meant, run with this one's --url: %s",
                _label(request),
                command("rm", request),
            )
        return bool(belongs) and request not in self._registered

    def _warn_once(self, key: Key, text: str, *args: object) -> None:
        if (key, text) not in self._said:
            self._said.add((key, text))
            self._log.warning(text, *args)

    async def _register_all(self, wanted: list[Args], stored: dict[Key, Args]) -> list[QdError]:
        refusals: list[QdError] = []
        forbidden: list[Args] = []
        for request in wanted:
            try:
                await self._register(request, stored.get(_key(request)))
            except Forbidden:
                forbidden.append(request)
            except (DiskFull, Busy) as error:
                self._is_due = True
                if _key(request) not in self._warned:
                    self._warned.add(_key(request))
                    self._log.warning("cannot register %s yet, still trying: %s", _label(request), error)
            except OUTAGES:
                raise
            except QdError as error:
                refusals.append(type(error)(f"cannot register {_label(request)}: {error.message}"))
            else:
                self._warned.discard(_key(request))
                self._registered.append(request)
        return [*refusals, self._ask_operator(forbidden, stored)] if forbidden else refusals

    async def _register(self, request: Args, stored: Args | None) -> None:
        if stored is None or _terms(stored) != _terms(request):
            # A new timing would otherwise end an operator's pause.
            await self._request("schedule", request | {"origin": {"paused": _is_paused(stored)}})
            if stored and not any(owner.claims(stored) for owner in self._owners):
                self._log.warning(
                    "%s was another's, and is replaced; if both are meant, use schedule=", _label(request)
                )
            self._log.info("%s %s", "updated" if stored else "registered", _label(request))
        elif _owner_of(stored) != _owner_of(request):
            with suppress(Forbidden):  # It fires as it should, which is worth no operator's time.
                await self._request("schedule", request)

    def _ask_operator(self, requests: list[Args], stored: dict[Key, Args]) -> Forbidden:
        commands = [add_command(it, _is_paused(stored.get(_key(it)))) for it in requests]
        labels = [_label(it) + _differences(it, stored.get(_key(it))) for it in requests]
        return Forbidden(
            f"this token lacks the admin right to register {' and '.join(labels)}; "
            f"with a token that has it, run: {' && '.join(commands)}"
        )
