"""States that a test cannot ask of a daemon from outside, so the listener runs in this process."""

import asyncio
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import uvloop

from qd.server import tcp
from qd.server.hub import Hub
from qd.server.listener import Listener
from qd.server.node import file_node
from qd.settings.access import Keyring
from qd.settings.config import Limits, Tuning
from qd.settings.options import Options
from qd.web import health, server
from qd_client._units import Endpoint
from tests.support.wire import Wire
from tests.web.http import Http

off_loop = asyncio.to_thread


@asynccontextmanager
async def serving(data, keyring=None):
    node = file_node(data, Limits(), Tuning())
    hub = Hub(node, keyring=keyring)
    web = server.WebServer(hub, Options(data=data))
    stream, http = listeners = [Listener(Endpoint("127.0.0.1", 0), "--listen") for _ in range(2)]
    await node.start()
    writer = node.writer
    try:
        async with web:
            for listener in listeners:
                listener.bind(0)
            stream.serve(hub.connect, lambda: 10)
            http.serve(web.connect, web.room)
            yield SimpleNamespace(node=node, port=stream.place.port, http=Http(http.place.port))
    finally:
        for listener in listeners:
            listener.close()
        hub.abort()
        await writer.close()


def hang_commits(writer):
    """Return events: one that says a commit hangs, and one that lets it go on."""
    hangs, go_on, append = asyncio.Event(), asyncio.Event(), writer.store.append

    async def slow_append(*args):
        hangs.set()
        await go_on.wait()
        await append(*args)

    writer.store.append = slow_append
    return hangs, go_on


def test_health_fails_while_a_commit_hangs_and_no_reply_leaves(tmp_path, monkeypatch):
    async def scenario():
        async with serving(tmp_path) as it:
            hangs, go_on = hang_commits(it.node.writer)
            put = asyncio.create_task(off_loop(it.http.get, "/?name=q&message=x"))
            await hangs.wait()
            with monkeypatch.context() as patch:
                patch.setattr(health, "_PATIENCE_S", 0.05)
                answers = [await off_loop(it.http.get, path) for path in ("/health", "/leader")]
            early = put.done()
            go_on.set()
            assert [(answer.status, answer.json["status"]) for answer in answers] == [(503, "stalled")] * 2
            assert (early, (await put).body) == (False, b"OK")
            assert (await off_loop(it.http.get, "/health")).status == 200

    uvloop.run(scenario())


def test_deposed_leader_fails_what_is_in_flight_and_reports_as_a_standby(tmp_path):
    async def scenario():
        async with serving(tmp_path) as it:
            hangs, go_on = hang_commits(it.node.writer)
            put = asyncio.create_task(off_loop(it.http.get, "/?name=q&message=x"))
            await hangs.wait()
            it.node.writer, it.node.leader = None, "other:7733"
            for changed in it.node.on_change:
                changed()
            go_on.set()
            assert (await put).json["error"]["code"] == "outcome_unknown"
            report = {"status": "standby", "leader": "other:7733"}
            answers = [await off_loop(it.http.get, path) for path in ("/health", "/leader")]
            assert [(answer.status, answer.json) for answer in answers] == [(200, report), (503, report)]
            assert b"\nqd_leader 0.0\n" in (await off_loop(it.http.get, "/metrics")).body

    uvloop.run(scenario())


def test_connection_that_stays_silent_is_closed(tmp_path, monkeypatch):
    def stay_silent(it):
        with Wire(it.port) as wire, socket.create_connection(("127.0.0.1", it.http.port), 30) as link:
            link.sendall(b"GET /hea")
            tag, error, _ = wire.receive()
            assert (tag, error["code"], wire.socket.recv(1)) == (None, "unauthorized", b"")
            assert link.recv(1) == b""

    async def scenario():
        async with serving(tmp_path, Keyring([])) as it:
            await off_loop(stay_silent, it)

    monkeypatch.setattr(tcp, "HELLO_S", 0.05)
    monkeypatch.setattr(server, "HELLO_S", 0.05)
    uvloop.run(scenario())


def test_files_are_served_with_a_policy_that_allows_nothing_from_elsewhere(tmp_path, monkeypatch):
    async def scenario():
        async with serving(tmp_path / "data", Keyring([])) as it:
            page = await off_loop(it.http.get, "/", {"Sec-Fetch-Site": "cross-site"})
            script = await off_loop(it.http.get, "/static/pages/app.js")
            assert (await off_loop(it.http.get, "/", {"Host": "other.example"})).status == 403
        assert (page.body, page.headers.get_content_type()) == (b"<p>page", "text/html")
        assert "javascript" in script.headers.get_content_type()
        assert page.headers["Cache-Control"] == script.headers["Cache-Control"] == "no-store"
        policy = page.headers["Content-Security-Policy"]
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= {*policy.split("; ")}

    (tmp_path / "index.html").write_text("<p>page")
    (tmp_path / "pages").mkdir()
    (tmp_path / "pages" / "app.js").write_text("")
    monkeypatch.setattr(server, "_STATIC", tmp_path)
    uvloop.run(scenario())
