"""Defaults by pattern: what a queue starts with, and what a changed configuration does to it."""

import dataclasses
import logging
from fnmatch import fnmatchcase
from itertools import product

import pytest

from qd.settings.config import Limits, Settings
from qd.settings.defaults import QueueDefaults
from qd.testing import Daemon
from qd.writer.defaults import adopt_defaults
from tests.postgres.rig import TAKEOVER_MS, Pair
from tests.store.rig import Rig
from tests.store.test_space import fill
from tests.support.environment import eventually
from tests.support.harness import TINY, Harness
from tests.support.wire import Refused, Wire

HOUR_MS = 3_600_000
MAIL = {"max_messages": 2, "keep_ms": 5000, "ttl_ms": 1000, "dedup_ms": 9000, "lease_ms": 70}
PUTS = {
    "one": ("put", {"body": "b"}),
    "several": ("put", {"bodies": ["b"]}),
    "a list": ("put", {"messages": [{"body": "b"}]}),
    "replacing": ("put", {"body": "b", "key": "k", "replace": True}),
    "a member": ("put", {"body": "b", "flow": "f"}),
    "atomic": ("atomic", {"ops": [["put", {"queue": "mail.out", "messages": [{"body": "b"}]}]]}),
    "insert": ("insert", {"body": "b", "offset": 0}),
}
OTHER_WAYS = {
    "an ended member": ("put", {"body": "b", "flow": "f", "ended": {"outcome": "acked"}}),
    "subscribe": ("subscribe", {"topic": "t"}),
    "schedule": ("schedule", {"name": "s", "every_ms": HOUR_MS, "body": "b"}),
    "configure": ("configure", {}),
    "a tenant": ("configure", {"tenant": "t", "settings": {"weight": 2}}),
}


@pytest.fixture
def daemon():
    harness = Harness(defaults={"mail.*": MAIL})
    yield harness
    harness.close()


def restart_with(daemon, defaults):
    daemon.defaults = defaults
    daemon.restart()


def unusual(daemon, queue="mail.out"):
    """Its settings, less those that are qd's own."""
    settings = daemon.call("stats", queue=queue)["settings"]
    return {name: value for name, value in settings.items() if value != Settings._field_defaults[name]}


def names(daemon):
    return [row["name"] for row in daemon.call("queues")["queues"]]


def send(daemon, op, args):
    return daemon.call(op, **args, **({} if op == "atomic" else {"queue": "mail.out"}))


@pytest.mark.parametrize("way", PUTS | OTHER_WAYS)
def test_a_queue_starts_with_them_however_it_is_made_and_keeps_them_without_the_file(daemon, way):
    send(daemon, *(PUTS | OTHER_WAYS)[way])
    restart_with(daemon, None)
    assert unusual(daemon) == MAIL
    daemon.checkpoint()
    daemon.restart()
    assert (unusual(daemon), unusual(daemon, "mail.new")) == (MAIL, {})


@pytest.mark.parametrize("way", PUTS)
def test_they_govern_the_message_that_makes_the_queue(daemon, way):
    send(daemon, *PUTS[way])
    daemon.advance(MAIL["ttl_ms"])
    (done,) = daemon.call("peek", queue="mail.out", state="done")["messages"]
    assert (done["outcome"], done["keep_ms"]) == ("expired", MAIL["keep_ms"])


def test_the_first_key_is_remembered_and_a_take_that_waited_for_the_queue_obeys_them(daemon):
    restart_with(daemon, {"mail.*": MAIL, "*.held": {"paused": True}})
    held, out = (daemon.send("take", queue=it, wait_ms=HOUR_MS) for it in ("mail.held", "mail.out"))
    for queue in "mail.held", "mail.out":
        daemon.call("put", queue=queue, body="b", key="k")
    taken = daemon.result(out)
    assert taken["lease_ms"] == MAIL["lease_ms"] and held not in daemon.caller.replies
    daemon.call("ack", lease=taken["lease"], all=True)
    assert daemon.call("put", queue="mail.out", body="b", key="k")["duplicate"]


def test_neither_a_refusal_nor_a_look_makes_the_queue(daemon):
    daemon.limits = Limits(queues=2)
    restart_with(daemon, {"mail.*": MAIL | {"paused": True}})
    put = ["put", {"queue": "mail.out", "body": "b"}]
    for op, args, code in (
        ("put", {"bodies": ["b"] * 3}, "queue_full"),
        ("put", {"messages": [{"body": "b"}] * 3}, "queue_full"),
        ("put", {"bodies": ["b"] * 3, "flow": "f"}, "queue_full"),
        ("put", {"body": "b", "flow": "f", "after": [1]}, "not_found"),
        ("atomic", {"ops": [put] * 3}, "queue_full"),
        ("atomic", {"ops": [put, ["ack", {"lease": 1, "all": True}]]}, "lease_lost"),
        ("atomic", {"ops": [["put", {"queue": f"mail.{it}", "body": "b"}] for it in "abc"]}, "busy"),
        ("schedule", {"name": "s", "cron": "0 0 31 2 *", "body": "b"}, "bad_request"),
    ):
        with pytest.raises(Refused, match=code):
            send(daemon, op, args)
    assert unusual(daemon) == MAIL | {"paused": True} and daemon.call("stats", queue="mail.out")["paused"]
    assert names(daemon) == []
    daemon.restart()
    assert names(daemon) == []


def test_every_pattern_that_matches_applies_and_the_most_specific_wins(daemon):
    patterns = {
        "mail.out": {"lease_ms": 1},
        "mail.out*": {"lease_ms": 2, "max_attempts": 2},
        "mail.*": {"max_attempts": 3, "ttl_ms": 3, "keep_ms": 3},
        "*l.out": {"keep_ms": 4},
        "*": {"ttl_ms": 5, "dedup_ms": 5},
        "m?il.[o]ut": {"paused": True},
    }
    restart_with(daemon, patterns)
    assert unusual(daemon) == {"lease_ms": 1, "max_attempts": 2, "ttl_ms": 3, "keep_ms": 4, "dedup_ms": 5}
    assert unusual(daemon, "Mail.in") == {"ttl_ms": 5, "dedup_ms": 5}
    assert unusual(daemon, "m?il.[o]ut")["paused"]


def test_a_pattern_is_found_wherever_its_stars_stand():
    texts = ["".join(it) for length in range(1, 5) for it in product("aé*", repeat=length)]
    defaults = QueueDefaults({pattern: {pattern: True} for pattern in texts})
    for name in texts:
        assert defaults.of(name).keys() == {it for it in texts if fnmatchcase(name, it)}


def test_a_changed_file_reaches_every_queue_but_not_its_own_settings_or_its_messages(daemon, caplog):
    caplog.set_level(logging.INFO)
    daemon.call("configure", queue="mail.out", settings={"lease_ms": MAIL["lease_ms"], "ttl_ms": 0})
    daemon.call("put", queue="older", bodies=["b"] * 3)
    daemon.checkpoint()
    changed = {"lease_ms": 5, "ttl_ms": 5, "max_messages": 1}
    restart_with(daemon, {"*": changed})
    assert "queues whose defaults have changed: 2" in caplog.text
    assert "own settings override the file: 1, such as 'mail.out' (lease_ms, ttl_ms)" in caplog.text
    restart_with(daemon, None)
    assert "keep their earlier defaults: 2" in caplog.text
    assert unusual(daemon) == {"lease_ms": MAIL["lease_ms"], "max_messages": 1}
    assert unusual(daemon, "older") == changed
    daemon.advance(HOUR_MS)
    assert daemon.call("stats", queue="older")["ready"] == 3
    restart_with(daemon, {})
    assert (unusual(daemon), unusual(daemon, "older")) == ({"lease_ms": MAIL["lease_ms"]}, {})


def test_many_queues_are_changed_in_bounded_commits_and_only_once(daemon):
    for number in range(50):
        daemon.call("put", queue=f"q{number}", body="b")
    daemon.tuning = dataclasses.replace(TINY, batch_weight=2048)
    commits = []
    for _ in range(2):
        restart_with(daemon, {"q*": MAIL})
        commits.append(daemon.call("stats")["commits"])
    assert commits[0] > 10 > commits[1]
    restart_with(daemon, None)
    assert all(unusual(daemon, name) == MAIL for name in names(daemon))


@pytest.mark.parametrize("relief", ["more space", "a purge"])
def test_a_file_that_changed_while_the_disk_was_full_applies_once_there_is_room(relief, caplog):
    rig = Rig()
    rig.medium.capacity = 12 * TINY.extent_bytes
    rig.start().call("put", queue="mail.out", body="b")
    fill(rig, body=bytes(10_000))
    process = rig.start().process
    process.wait_for(adopt_defaults(process.writer, QueueDefaults({"mail.*": MAIL})))
    rig.pass_time(HOUR_MS)
    assert unusual(rig) == {} and "the disk is full, so queues keep" in caplog.text
    if relief == "a purge":
        rig.call("purge", queue="q", state="all")
    else:
        rig.medium.capacity *= 2
    rig.pass_time(HOUR_MS)
    assert unusual(rig) == MAIL
    rig.cut_power()
    assert unusual(rig.start()) == MAIL
    rig.kill()


def test_an_idle_queue_is_forgotten_unless_it_was_configured_or_would_regain_a_burst(daemon):
    restart_with(daemon, {"*": {"lease_ms": 5}, "slow": {"rate_per_s": 1 / (5 * 3600)}})
    for queue in "reply", "slow":
        daemon.call("put", queue=queue, body="b")
        daemon.call("pop", queue=queue)
    daemon.call("configure", queue="declared")
    daemon.checkpoint()
    daemon.restart()
    daemon.advance(2 * HOUR_MS)
    assert names(daemon) == ["declared", "slow"]
    daemon.advance(4 * HOUR_MS)
    assert names(daemon) == ["declared"]


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "qd.toml").write_text('[queues."mail.*"]\nlease_ms = "2m"\n')
    return path


def lease_of_a_job(port, queue):
    with Wire(port) as wire:
        wire.call("put", queue=queue, body="b")
        return wire.call("take", queue=queue)["lease_ms"]


def test_a_pattern_applies_until_it_leaves_the_file_even_as_the_last(file, tmp_path):
    with Daemon(tmp_path / "data", "--config", str(file)) as daemon:
        assert lease_of_a_job(daemon.port, "mail.out") == 120_000
        file.write_text("")
        daemon.restart()
        assert lease_of_a_job(daemon.port, "mail.out") == Settings().lease_ms


def test_a_standby_that_takes_over_applies_them(file, cluster):
    with Pair([cluster.port], TAKEOVER_MS, "--config", str(file)) as pair:
        leader, standby = pair.roles()
        assert lease_of_a_job(leader.port, "mail.old") == 120_000
        leader.stop()
        eventually(standby.leads)
        assert [lease_of_a_job(standby.port, it) for it in ("mail.old", "mail.new")] == [120_000] * 2
