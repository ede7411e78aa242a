"""Each refusal is counted once, by its code, whoever makes it."""

import asyncio
import dataclasses

import uvloop

from qd.ops.standby import Standby
from qd.writer import waiters
from tests.protocol.helpers import HOUR
from tests.support.guarded import outcome
from tests.support.wire import Wire, frame
from tests.web.test_trouble import serving


def test_refusals_of_every_origin_are_counted_once(tmp_path, monkeypatch):
    def provoke(it):
        def counted():
            counts = dict(it.node.refusals)
            it.node.refusals.clear()
            return counts

        with Wire(it.port) as wire, Wire(it.port) as other:
            assert (wire.call("ping"), it.http.call("ping"), counted()) == ({}, {}, {})
            for link in wire, it.http:
                assert [outcome(link, "get", queue="q", id=1), outcome(link, "nonsense")] == [*counted()]
                outcome(link, "put")
                assert counted() == {"bad_request": 1}
            wire.socket.sendall(b"".join(frame([0, op, {}]) for op in ("put", "ping", "put")))
            wire.call("ping")
            assert counted() == {"bad_request": 2}

            displaced = wire.send("take", queue=["a", "b"], wait_ms=HOUR)
            wire.call("ping")
            other.send("take", queue="a", wait_ms=HOUR)
            assert (wire.receive()[0], counted()) == (displaced, {"busy": 1})

            it.node.limits = dataclasses.replace(it.node.limits, connections=2)
            with Wire(it.port) as one_too_many:
                assert (one_too_many.receive()[1]["code"], counted()) == ("busy", {"busy": 1})
            wire.socket.sendall(frame("no request"))
            assert (wire.receive()[1]["code"], counted()) == ("bad_frame", {"bad_frame": 1})

        assert (it.http.get("/nowhere").status, counted()) == (404, {"not_found": 1})
        assert (it.http.get("/v1/ping").status, counted()) == (405, {"bad_request": 1})
        assert (it.http.get("/flows", {"Host": "other.example"}).status, counted()) == (403, {"forbidden": 1})
        assert (b"400" in it.http.raw(b"GET / HTTP/1.1\r\nno colon\r\n\r\n"), counted()) == (
            True,
            {"bad_request": 1},
        )

        it.node.limits = dataclasses.replace(it.node.limits, connections=10)
        it.node.dispatcher = Standby(lambda: None)
        with Wire(it.port) as wire:
            assert {outcome(wire, "ping"), outcome(it.http, "ping")} == {"not_leader"}
        assert counted() == {"not_leader": 2}

    async def scenario():
        async with serving(tmp_path) as it:
            await asyncio.to_thread(provoke, it)

    monkeypatch.setattr(waiters, "_MOST_PLACES", 2)
    uvloop.run(scenario())
