"""`/health` and `/leader`."""

import asyncio

from aiohttp import web

from qd.engine.commands.core import Result
from qd.web.answers import json_response
from qd.web.calls import Calls
from qd.writer.writer import Writer

_PATIENCE_S = 3.0


class Health:
    def __init__(self, calls: Calls) -> None:
        self._calls, self._node = calls, calls.hub.node
        self._probe: tuple[Writer, asyncio.Task[None]] | None = None

    async def health(self, _: web.Request) -> web.Response:
        report = await self._report()
        return json_response(report, 200 if report["status"] in ("ok", "standby") else 503)

    async def leader(self, _: web.Request) -> web.Response:
        report = await self._report()
        return json_response(report, 200 if report["status"] == "ok" else 503)

    async def _report(self) -> Result:
        if self._calls.stopping:
            return {"status": "stopping"}
        if (writer := self._node.writer) is None:
            return {"status": "standby", "leader": self._node.leader}
        # Checks share a probe, so that they do not pile up behind a commit that hangs.
        if self._probe is None or self._probe[0] is not writer or self._probe[1].done():
            self._probe = writer, writer.spawn(writer.committed())
        probe = self._probe[1]
        await asyncio.wait([probe], timeout=_PATIENCE_S)
        if not probe.done() or probe.cancelled():
            return {"status": "stalled"}
        return {"status": "ok", "disk_full": writer.space.full}
