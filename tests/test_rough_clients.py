"""Clients that never read, trickle, pipeline without end, inflate when decoded, or take every descriptor.

Each crowd asks for more than the bound in docs/operations.md, so that a missing limit shows in the peak.
"""

import os
import re
import resource
import select
import socket
import ssl
import struct
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import msgpack
import psutil
import pytest
import trustme

from qd.server.input import BUDGET_BYTES as INPUT_BUDGET
from qd.settings.config import KIB, MIB, Limits, Tuning
from qd.testing import Daemon
from qd.writer import fetching, output
from qd_client import Client
from tests.support.environment import eventually, require
from tests.support.wire import Wire, frame

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the daemon's memory from /proc")

PAGE = Path(__file__).parents[1] / "docs" / "operations.md"
FRAME = Limits().frame
SHARED = {
    "Large requests that are arriving or await their turn": INPUT_BUDGET,
    "Replies that clients have not read": output.BUDGET_BYTES,
    "Bodies in the cache or on their way from the disk": Tuning().cache_bytes + fetching._ALL_FETCHING_BYTES,
    "The requests and replies in hand, with their copies": 10 * FRAME,
}
EACH_CONNECTION = {False: 1 * MIB, True: 2 * MIB}
QUIET_MS = 200

HANGING_DISK = """
import asyncio, os
from qd.store.disk import Disk
commit = Disk.commit

async def hanging(*args):
    while os.path.exists({gate!r}):
        await asyncio.sleep(0.01)
    await commit(*args)

Disk.commit = hanging

from qd.writer import output
output._TICK_S = 0.2
"""


class Scene(Daemon):
    """A daemon, its rough connections, and one client with manners."""

    def __init__(self, folder, *flags, tls=False):
        self.gate, self.links, self._tls, self._query = folder / "gate", [], None, ""
        (folder / "sitecustomize.py").write_text(HANGING_DISK.format(gate=str(self.gate)))
        if tls:
            authority, self._tls = trustme.CA(), ssl.create_default_context()
            authority.configure_trust(self._tls)
            authority.cert_pem.write_to_path(folder / "ca.pem")
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "qd.pem")
            flags, self._query = (*flags, "--tls-cert", str(folder / "qd.pem")), f"?ca={folder}/ca.pem"
        super().__init__(folder / "data", *flags, env=os.environ | {"PYTHONPATH": str(folder)})

    def start(self):
        super().start()
        self.polite = Client(self.url + self._query)
        self._idle = self._memory("VmRSS")

    def _memory(self, field):
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * KIB

    @property
    def grown(self):
        return self._memory("VmHWM") - self._idle

    def crowd(self, count):
        links = [socket.create_connection(("127.0.0.1", self.port), 30) for _ in range(count)]
        if self._tls:
            links = [self._tls.wrap_socket(link, server_hostname="127.0.0.1") for link in links]
        self.links += links
        return links

    def is_idle(self):
        return psutil.Process(self.pid).status() == psutil.STATUS_SLEEPING

    def push(self, links, data, times=1):
        """Send on all at once, until each is done, cut off or no longer read. Return what each sent."""
        view, poll, sent = memoryview(data), select.poll(), dict.fromkeys(links, 0)
        sending = {link.fileno(): link for link in links}
        for link in links:
            poll.register(link, select.POLLOUT)
        while sending and ((ready := poll.poll(QUIET_MS)) or not self.is_idle()):
            for link in [sending[number] for number, _ in ready]:
                with suppress(ConnectionError):
                    sent[link] += link.send(view[sent[link] % len(view) :])
                    if sent[link] < len(view) * times:
                        continue
                poll.unregister(sending.pop(link.fileno()))
        return list(sent.values())

    def assert_serves(self, body=b"polite"):
        self.polite.put("polite", body)
        message = self.polite.take("polite")
        assert message.body == body
        message.ack()

    def assert_within_bound(self):
        eventually(self.is_idle)
        bound = sum(SHARED.values()) + EACH_CONNECTION[bool(self._tls)] * len(self.links)
        print(f"grew by {self.grown // MIB} of {bound // MIB} MiB")
        assert self.grown < bound
        assert "Traceback" not in self.log

    def __exit__(self, *_):
        self.polite.close()
        self.kill()
        for link in self.links:
            link.close()


@pytest.fixture
def scene(tmp_path):
    with Scene(tmp_path) as scene:
        yield scene


def replies(link):
    with link.makefile("rb") as stream:
        while prefix := stream.read(4):
            yield msgpack.unpackb(stream.read(int.from_bytes(prefix, "big")))


def reset(links):
    for link in links:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        link.close()


def with_args(args, op="ping"):
    payload = b"\x93\x01" + msgpack.packb(op) + args
    return len(payload).to_bytes(4, "big") + payload


def tree(depth):
    """Lists of 15 with empty maps for leaves, so that no header gives the size away."""
    return b"\x9f" + tree(depth - 1) * 15 if depth else b"\x80"


def test_page_states_the_bound_that_follows_from_the_limits():
    stated = dict(re.findall(r"^\| (.+?) \| (\d+) MiB", PAGE.read_text(), re.MULTILINE))
    each = {"Each connection": EACH_CONNECTION[False], "Each connection with TLS": EACH_CONNECTION[True]}
    assert {what: int(size) * MIB for what, size in stated.items()} == SHARED | each
    assert f"{sum(SHARED.values()) // MIB} MiB" in PAGE.read_text()


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_clients_that_never_read_are_cut_off_and_the_latest_still_gets_its_reply(tmp_path, tls):
    with Scene(tmp_path, tls=tls) as scene:
        scene.polite.put("large", body := os.urandom(15 * MIB))
        for link in (links := scene.crowd(60)):
            link.sendall(frame([1, "peek", {"queue": "large"}]))
            scene.assert_serves()
        assert next(replies(links[-1]))[2]["messages"][0]["body"] == body
        scene.assert_within_bound()
        assert f"cut off '127.0.0.1:{links[0].getsockname()[1]}'" in scene.log
        with pytest.raises((OSError, ValueError)):
            next(replies(links[0]))


def test_pipeline_that_is_never_read_is_slowed_and_loses_no_reply(scene):
    scene.polite.put("q", bytes(8 * KIB))
    (link,) = scene.crowd(1)
    request = frame([1, "peek", {"queue": "q", "state": "ready"}])
    (sent,) = scene.push([link], request * 1000, times=10_000)
    assert sent < 64 * MIB
    scene.assert_serves()
    scene.assert_within_bound()
    stream = replies(link)
    assert all(next(stream)[2]["messages"] for _ in range(min(10_000, sent // len(request))))


@pytest.fixture
def hanging(scene):
    """One commit hangs, and the batch behind it is full."""
    scene.gate.touch()
    (link,) = scene.crowd(1)
    link.sendall(frame([1, "put", {"queue": "first", "body": bytes(Tuning().batch_weight)}]) * 2)
    eventually(scene.is_idle)
    return scene


def test_endless_pipelines_are_slowed_while_the_disk_hangs(hanging):
    for request in frame([1, "put", {"queue": "q", "body": bytes(KIB)}]), with_args(b"\xa1\xff"):
        assert max(hanging.push(hanging.crowd(5), request * (MIB // len(request)), times=200)) < 64 * MIB
    hanging.assert_within_bound()
    reset(hanging.links)
    hanging.gate.unlink()
    hanging.assert_serves()


def test_large_requests_await_their_turn_within_the_bound_and_are_then_served(hanging):
    request = frame([1, "put", {"queue": "q", "body": bytes(15 * MIB)}])
    sent = hanging.push(links := hanging.crowd(60), request)
    hanging.assert_within_bound()
    hanging.gate.unlink()
    whole = [link for link, size in zip(links, sent, strict=True) if size == len(request)]
    assert whole and all(next(replies(link))[2]["ids"] for link in whole)


def test_requests_that_swell_when_decoded_await_their_turn_as_bytes(hanging):
    hanging.push(hanging.crowd(100), with_args(b"\x92" + tree(4) * 2))
    hanging.assert_within_bound()


def test_flood_of_malformed_requests_takes_turns_with_other_clients(scene):
    with Wire(scene.port) as rough, Wire(scene.port) as polite:
        assert rough.call("ping") == polite.call("ping")
        daemon = psutil.Process(scene.pid)
        daemon.suspend()
        eventually(lambda: daemon.status() == psutil.STATUS_STOPPED)
        rough.socket.sendall(with_args(tree(2)) * 100 + frame([2, "put", {"queue": "q", "body": "early"}]))
        later = polite.send("put", queue="q", body="later")
        daemon.resume()
        assert polite.result(later)["ids"] < rough.result(2)["ids"]


SWELLING = {
    "one list": b"\xdd" + (FRAME - 20).to_bytes(4, "big") + b"\x80" * (FRAME - 20),
    "lists within the limit": b"\xdc\x03\xff" + (b"\xdc\x80\x00" + b"\x80" * 32_768) * 1023,
    "small lists": b"\x92" + tree(6) * 2,
    "maps in maps": b"\xdc\x7f\xff" + (b"\x81\xa0" * 500 + b"\x80") * 32_767,
}


@pytest.mark.parametrize("args", SWELLING.values(), ids=SWELLING)
def test_frames_of_empty_maps_are_refused_and_their_connections_go_on(scene, args):
    links, request = scene.crowd(2), with_args(args) + frame([2, "ping", {}])
    for link in links:
        link.sendall(request)
    scene.assert_serves()
    for link in links:
        stream = replies(link)
        assert (next(stream)[1]["code"], next(stream)) == ("too_large", [2, None, {}])
    scene.assert_within_bound()


def test_text_that_takes_four_times_its_size_in_memory_stays_within_the_bound(scene):
    wide = "\N{POSTBOX}" + "x" * (FRAME // 2 - KIB)
    for link in (links := scene.crowd(2)):
        link.sendall(frame([1, "put", {"queue": "wide", "bodies": [wide, wide]}]))
    assert all(next(replies(link))[2]["ids"] for link in links)
    for link in links:
        link.sendall(frame([1, "pop", {"queue": "wide", "max": 2}]))
    assert all(len(next(replies(link))[2]["messages"]) == 2 for link in links)
    scene.assert_within_bound()


def test_frames_that_stop_short_of_their_end_wait_for_room_and_are_then_refused(scene):
    links = scene.crowd(40)
    scene.push(links, with_args(bytes(FRAME - 20))[:-1])
    scene.assert_serves()
    scene.assert_serves(bytes(MIB))
    assert next(replies(links[0]))[1]["code"] == "busy"
    scene.assert_within_bound()


def test_many_tricklers_of_small_frames_hold_up_nobody(scene):
    request = frame([1, "put", {"queue": "q", "body": bytes(120 * KIB)}])
    scene.push(links := scene.crowd(500), request[:-5])
    for byte in request[-5:-1]:
        scene.push(links, bytes([byte]))
        scene.assert_serves(bytes(MIB))
    scene.push(links, request[-1:])
    assert all(next(replies(link))[2]["ids"] for link in links)
    scene.assert_within_bound()


@pytest.mark.parametrize(
    "first", [b"", frame([1, "peek", {"queue": "large"}])], ids=["silent", "not reading"]
)
def test_tricklers_that_hold_all_room_for_large_frames_give_way(scene, first):
    scene.polite.put("large", bytes(15 * MIB))
    for link in scene.crowd(INPUT_BUDGET // FRAME):
        link.sendall(first + (FRAME - 4).to_bytes(4, "big"))
        scene.assert_serves()
    with Wire(scene.port, timeout=20) as wire:
        assert wire.call("put", queue="q", body=bytes(MIB))["ids"]


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_crowds_on_every_listener_leave_descriptors_for_the_log(tmp_path, monkeypatch, tls):
    """With TLS they never finish their handshake."""
    (limited := tmp_path / "python").write_text(
        f'#!/bin/sh\nexec {require("prlimit")} --nofile=200 {sys.executable} "$@"'
    )
    limited.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(limited))
    more = "--listen", "127.0.0.1:0", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"
    with Scene(tmp_path, *more, tls=tls) as scene:
        assert resource.prlimit(scene.pid, resource.RLIMIT_NOFILE) == (200, 200)
        assert re.search(r"limit of 200 descriptors allows only \d+ connections", scene.log)
        scene.assert_serves()
        with ExitStack() as crowd:
            for port in re.findall(r":(\d+)", re.search("serving on (.*)", scene.log)[1]):
                for _ in range(200):
                    crowd.enter_context(socket.create_connection(("127.0.0.1", int(port)), 30))
            for _ in range(3):
                scene.assert_serves(bytes(12 * MIB))
                assert len(os.listdir(f"/proc/{scene.pid}/fd")) < 180

        def admitted():
            with suppress(OSError):
                (link,) = scene.crowd(1)
                link.sendall(frame([1, "ping", {}]))
                return next(replies(link)) == [1, None, {}]

        eventually(admitted)


def test_messages_that_each_come_from_another_large_batch_are_read_within_the_bound(scene):
    batches, size = 800, 2000
    with Wire(scene.port) as wire:
        for number in range(batches):
            batch = [b"%020d" % number] + [bytes(20)] * (size - 1)
            ids = wire.call("put", queue="q", bodies=batch, delay_ms=3_600_000)["ids"]
            wire.call("reschedule", queue="q", id=ids[0], delay_ms=0)
        expected = [b"%020d" % number for number in range(batches)]
        scene.polite.close()
        scene.restart()
    with Wire(scene.port) as wire:

        def bodies(op, **args):
            result = wire.call(op, queue="q", **{"max": batches} | args)
            if op == "take":
                wire.call("release", lease=result["lease"], all=True)
            return [message["body"] for message in result["messages"]]

        scanned, cursor = [], {}
        while cursor.get("cursor", 0) is not None:
            page = wire.call("scan", queue="q", state="ready", bodies=True, max=batches, **cursor)
            scanned += [message["body"] for message in page["messages"]]
            cursor = {"cursor": page["cursor"]}
        assert bodies("peek") == scanned == expected
        taken = bodies("take")
        assert 0 < len(taken) < batches and taken == expected[: len(taken)]
        assert bodies("remove", offset=0, max=batches // 2) + bodies("pop") == expected
    assert scene.grown < sum(SHARED[it] for it in SHARED if it.startswith("Bodies"))
