"""Links, daemons and destinations that fail, and forwarders that meet."""

import shutil
import socket

import pytest

import qd
from qd.testing import Daemon
from qd_client import CannotForward, Client, forward
from qd_client._forwarding.parts import Parts
from tests.client.full_disk import FillableDaemon
from tests.forwarding.helpers import die_before_the_ack, drain, fill, hold_a_batch, wait_until_idle
from tests.postgres.rig import TAKEOVER_MS, Pair
from tests.support.environment import eventually
from tests.support.guarded import Guarded
from tests.support.proxy import Proxy


def test_a_lost_reply_to_a_put_doubles_nothing(source, destination, queue, link):
    bodies = fill(source, queue, 100, width=9)
    link.drop_reply(to=bodies[50].encode())
    assert forward(source, queue, Client(link.url), burst=True, batch=40).moved == 100
    assert (link.dropped_replies, drain(destination, queue)) == (1, bodies)


@pytest.mark.parametrize("request_", [b"\xa4take", b"\xa3ack"])
def test_a_lost_reply_of_the_source_loses_nothing(near, source, destination, queue, request_):
    bodies = fill(source, queue, 100)
    with Proxy(near.port) as link:
        link.drop_reply(to=request_)
        assert forward(Client(link.url), queue, destination, burst=True, batch=40).moved == 100
    assert (link.dropped_replies, drain(destination, queue)) == (1, bodies)


def test_a_link_that_is_cut_within_a_put_gets_it_again(source, destination, queue, link, start):
    bodies = fill(source, queue, 500, width=1000)
    with Proxy(link.port, buffer_bytes=4096) as slow:
        slow.bytes_per_s = 5000
        running = start(source, queue, Client(slow.url), burst=True)
        eventually(lambda: bodies[1].encode() in link.sent)
        slow.cut()
        assert not destination.length(queue)
        slow.bytes_per_s = None
        assert running.result().moved == 500
    assert drain(destination, queue) == bodies


def test_a_link_too_slow_for_the_timeout_gets_smaller_parts(source, destination, queue, link, start):
    bodies = fill(source, queue, 64, width=300)
    link.bytes_per_s = 1500  # The batch needs 13 s, and the proxy hides that it is on its way.
    running = start(source, queue, Client(link.url, timeout=1), burst=True)
    running.waits_for("the put may or may not")
    link.cut()
    eventually(lambda: running.latest.moved, 100)
    assert running.latest.moved < 64
    link.bytes_per_s = None
    assert running.result().moved == 64
    assert drain(destination, queue) == bodies


def test_parts_shrink_after_a_failure_and_grow_back():
    messages, limits = [{"body": "", "options": {}}] * 1000, {"messages": 10_000, "frame": 1 << 25}
    parts, sizes = Parts(1000), []
    parts.unanswered(1000)
    for _ in range(11):
        sizes.append(len(parts.first_of(messages, limits)))
        parts.stored(sizes[-1], share_of_timeout=0)
    assert sizes == [250] * 9 + [500, 1000]


@pytest.mark.parametrize("later_messages", [0, 3])
def test_a_dead_forwarders_put_that_arrives_late_is_not_stored(
    source, destination, far, queue, link, later_messages
):
    bodies = fill(source, queue, 5)
    die_before_the_ack(source, queue, Client(link.url))
    bodies += fill(source, queue, later_messages, first=5)
    forward(source, queue, destination, burst=True)
    assert drain(destination, queue) == bodies
    with socket.create_connection(("127.0.0.1", far.port), 30) as late, late.makefile("rb") as replies:
        late.sendall(link.sent)
        late.shutdown(socket.SHUT_WR)
        assert b"receipt" in replies.read()
    assert not destination.length(queue)


def test_a_put_that_a_frozen_link_delivers_after_its_successor_is_not_stored(
    source, destination, queue, link, start
):
    first = start(source, queue, Client(link.url, heartbeat=15))
    wait_until_idle(source, queue)
    link.freeze()
    bodies = fill(source, queue, 5, width=9)
    eventually(lambda: source.stats(queue)["leased"])
    bodies += fill(source, queue, 5, first=5)
    assert forward(source, queue, destination, burst=True).moved == 10
    link.thaw()
    eventually(lambda: bodies[4].encode() in link.sent)
    wait_until_idle(source, queue)
    assert (first.finish().moved, drain(destination, queue)) == (0, bodies)


def test_a_stop_does_not_wait_for_a_link_that_hangs(source, destination, queue, link, start):
    running = start(source, queue, Client(link.url, timeout=600, heartbeat=300))
    wait_until_idle(source, queue)
    link.freeze()
    bodies = fill(source, queue, 5)
    eventually(lambda: source.stats(queue)["leased"])
    assert running.finish().moved == 0
    link.thaw()
    forward(source, queue, destination, burst=True)
    assert drain(destination, queue) == bodies


def test_two_forwarders_at_once_move_each_message_once(source, destination, queue, start):
    both = [start(source, queue, destination, batch=batch) for batch in (7, 30)]
    eventually(lambda: source.stats(queue)["waiting"] == 2)
    bodies = fill(source, queue, 3000)
    eventually(lambda: source.stats(queue)["done_total"] == 3000)
    assert sum(running.finish().moved for running in both) == 3000
    assert drain(destination, queue) == bodies


@pytest.mark.parametrize("batches_ahead", [1, 5])
def test_a_copy_of_the_sources_directory_is_refused_and_loses_nothing(
    destination, queue, tmp_path, batches_ahead
):
    with qd.open(tmp_path / "original") as original:
        original.ping()
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    with qd.open(tmp_path / "original") as original, qd.open(tmp_path / "copy") as copy:
        bodies = fill(original, queue, batches_ahead)
        copy.put(queue, "only in the copy")
        forward(original, queue, destination, burst=True, batch=1)
        with pytest.raises(CannotForward, match="a copy of another's directory"):
            forward(copy, queue, destination, burst=True)
        assert [it.body for it in copy.scan(queue, bodies=True)] == ["only in the copy"]
    assert drain(destination, queue) == bodies


def test_it_outlasts_daemons_that_are_down_at_the_start_and_killed_on_the_way(tmp_path, start):
    with (
        Daemon(tmp_path / "a") as near,
        Daemon(tmp_path / "b") as far,
        Client(near.url) as source,
        Client(far.url) as destination,
    ):
        near.kill()
        far.kill()
        running, bodies = start(source, "q", destination, batch=5), []
        running.waits_for("the source")
        near.start()
        running.waits_for("the destination")
        far.start()
        for daemon in near, far, far, near:
            before = len(bodies)
            bodies += fill(source, "q", 300, first=before)
            eventually(lambda before=before: running.latest.moved > before)
            daemon.restart()
        eventually(lambda: (running.latest.moved, running.latest.backlog) == (1200, 0))
        running.finish()
        assert drain(destination, "q") == bodies


def test_a_held_batch_does_not_go_to_a_new_log_at_the_same_address(near, source, queue, link, start):
    fill(source, queue, 3)
    running = hold_a_batch(source, queue, link, start, to_queue="elsewhere")
    link.target_port, link.refusing = near.port, False
    with pytest.raises(CannotForward, match="another destination"):
        running.result()
    assert not source.length("elsewhere")


def test_postgresql_as_the_destination_through_a_takeover(cluster, source, queue):
    bodies = fill(source, queue, 300, width=9)
    with Pair([cluster.port], TAKEOVER_MS) as pair, Client(pair.url) as destination:
        leader, standby = pair.roles()
        (to_database,) = leader.links.values()
        to_database.drop_reply(to=bodies[150].encode(), then=leader.kill)
        assert forward(source, queue, destination, burst=True, batch=100).moved == 300
        assert standby.leads()
        assert drain(destination, queue) == bodies


def test_a_queue_smaller_than_a_batch_is_filled_as_it_drains(source, destination, queue, start, caplog):
    destination.configure(queue, max_messages=7)
    bodies, received = fill(source, queue, 60), []
    running = start(source, queue, destination, burst=True)
    for _ in range(3):
        eventually(lambda: destination.length(queue) == 7)
        running.waits_for("room at the destination")
        received += [it.body for it in destination.pop_many(queue, 7)]
    destination.configure(queue, max_messages=0)
    assert running.result().waiting_for is None
    assert received + drain(destination, queue) == bodies
    assert [text.split(":")[0] for text in caplog.messages] == ["Waiting for room at the destination"]


def test_a_full_disk_is_waited_out(source, queue, tmp_path, start):
    bodies = fill(source, queue, 20)
    with FillableDaemon(tmp_path) as far, Client(far.url) as destination:
        far.fill()
        running = start(source, queue, destination, burst=True)
        running.waits_for("the disk is full")
        (tmp_path / "full").unlink()
        assert running.result().moved == 20
        assert drain(destination, queue) == bodies


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    limits = "--max-messages", "10", "--max-body", "16KiB", "--max-frame", "256KiB"
    with Guarded(tmp_path_factory.mktemp("strict"), *limits) as daemon:
        yield daemon


def test_lower_limits_and_a_token_that_may_only_produce_will_do(source, strict, queue):
    bodies = fill(source, queue, 35, headers={"wide": "é" * 30_000})
    assert forward(source, queue, Client(strict.url, token=strict.secrets["produce"]), burst=True).moved == 35
    with Client(strict.url, token=strict.secrets["root"]) as root:
        assert drain(root, queue) == bodies


@pytest.mark.parametrize("token", ["consume", None])
def test_missing_rights_stop_it_before_it_takes_anything(source, strict, queue, token):
    fill(source, queue, 3)
    with pytest.raises(CannotForward, match=r"the destination refuses.*token"):
        forward(source, queue, Client(strict.url, token=token and strict.secrets[token]))
    assert source.length(queue) == 3


@pytest.mark.parametrize(("size", "max_bytes"), [(20_000, 0), (300_000, 0), (2000, 1000)])
def test_a_body_that_can_never_fit_stops_it_by_id(source, strict, queue, size, max_bytes):
    ids = source.put_many(queue, ["a", "b", "c", "x" * size, "d"])
    with (
        Client(strict.url, token=strict.secrets["root"]) as root,
        Client(strict.url, token=strict.secrets["produce"]) as destination,
    ):
        root.configure(queue, max_bytes=max_bytes)
        with pytest.raises(CannotForward, match=f"refuses message {ids[3]} .*qd cancel --force") as caught:
            forward(source, queue, destination)
        assert [it.id for it in source.scan(queue)] == ids[3:]
        source.cancel(queue, caught.value.id, force=True)
        assert forward(source, queue, destination, burst=True).left == {}
        assert drain(root, queue) == list("abcd")
