import io
from datetime import UTC, datetime, timedelta, timezone
from importlib.resources import files
from zoneinfo import ZoneInfo

import pytest

from qd_client import BadRequest, NotFound, QueueFull
from tests.languages.peer import Peer

TOKYO = ZoneInfo("Asia/Tokyo")
LATER = datetime(datetime.now(UTC).year + 2, 1, 1, tzinfo=TOKYO)


def ms(moment):
    return round(moment.timestamp() * 1000)


@pytest.mark.parametrize(("tz", "zone"), [("Asia/Tokyo", TOKYO), (TOKYO, TOKYO), (UTC, UTC), (None, UTC)])
def test_a_cron_schedule_tells_its_next_five_times(client, queue, tz, zone):
    upcoming = client.schedule(queue, "nightly", cron="0 3 * * *", tz=tz, start_at=LATER)
    assert upcoming == [datetime(LATER.year, 1, day, 3, tzinfo=zone) for day in range(1, 6)]
    assert [(it["tz"], it["body"]) for it in client.schedules(queue)] == [(str(zone), "")]


def test_every_term_reaches_the_daemon_in_its_units(client, queue):
    same = {"missed": "skip", "overlap": "skip", "headers": {"h": "v"}}
    same |= {"priority": 3, "group": "g", "tenant": "t"}
    times = {"every": timedelta(minutes=5), "start_at": LATER.timestamp(), "ttl": 90, "keep": 1.5}
    upcoming = client.schedule(queue, "poll", json=None, **same, **times)
    assert upcoming == [LATER + timedelta(minutes=5 * n) for n in range(5)]
    expected = same | {"body": "null", "every_ms": 300_000, "start_at_ms": ms(LATER)}
    expected |= {"ttl_ms": 90_000, "keep_ms": 1500}
    [listed] = client.schedules(queue)
    assert {name: listed[name] for name in expected} == expected
    assert listed.keys() - client.schedules(queue, bodies=False)[0].keys() == {"body", "headers"}


def test_a_message_stands_for_its_time_through_retries_and_requeues(client, queue):
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=10)
    client.schedule(queue, "hourly", b"\xff", every=3600, start_at=start)
    message = client.take(queue, wait=20)
    for method, delay in [("nack", 0.01), ("requeue", None), ("requeue", 0.01)]:
        getattr(message, method)(delay=delay)
        message = client.take(queue, wait=20)
        assert (message.schedule, message.due_at, message.topic) == ("hourly", start, None)
    assert (message.body, message.attempt) == (b"\xff", 1)


def test_a_schedule_is_paused_triggered_resumed_and_removed(client, queue):
    first, *_ = client.schedule(queue, "poll", "x", every=3600)
    assert client.pause_schedule(queue, "poll") == first
    assert client.schedule(queue, "poll", "x", every=3600)[0] == first  # as at the next start
    assert client.schedules(queue)[0]["paused"]
    fired = client.trigger(queue, "poll")
    assert client.pause_schedule(queue, "poll", False) == first
    assert [(it["paused"], it["last_id"]) for it in client.schedules(queue)] == [(False, fired)]
    assert [client.unschedule(queue, "poll"), client.unschedule(queue, "poll")] == [True, False]
    assert client.get(queue, fired).schedule == "poll"
    for call in (client.trigger, client.pause_schedule):
        with pytest.raises(NotFound):
            call(queue, "poll")


def test_a_schedule_with_no_further_time_can_be_paused(connect):
    with Peer(lambda op, args: {"next_at_ms": None}) as peer:
        assert connect(f"qd://{peer.address}").pause_schedule("q", "ended") is None


def test_a_trigger_is_refused_where_a_put_would_be(client, queue):
    client.configure(queue, max_messages=1)
    client.schedule(queue, "poll", every=3600)
    client.trigger(queue, "poll")
    with pytest.raises(QueueFull):
        client.trigger(queue, "poll")


def test_schedules_are_listed_by_queue_and_prefix(client, queue):
    for where, name in [(queue, "b"), (queue, "a-2"), (queue, "a-1"), (queue + "2", "a-3")]:
        client.schedule(where, queue + name, every=3600)

    def names(*args, **options):
        return [it["name"].removeprefix(queue) for it in client.schedules(*args, **options)]

    assert names(queue) == names(queue, prefix="") == ["a-1", "a-2", "b"]
    assert names(prefix=queue + "a") == ["a-1", "a-2", "a-3"]


def test_mistakes_are_named_and_store_nothing(client, queue):
    nameless = ZoneInfo.from_file(io.BytesIO(files("tzdata.zoneinfo").joinpath("UTC").read_bytes()))
    for options, error, text in [
        ({}, TypeError, "either cron= or every="),
        ({"cron": "@daily", "every": 60}, TypeError, "either cron= or every="),
        ({"every": "5m"}, TypeError, "seconds or a timedelta"),
        ({"every": 60, "delay": 5}, TypeError, "unknown option 'delay'; a schedule takes cron"),
        ({"every": 60, "body": {"a": 1}}, TypeError, "json="),
        ({"every": 60, "body": "x", "json": 1}, TypeError, "either a body or json="),
        ({"every": 60, "start_at": datetime(2040, 1, 1)}, ValueError, "start_at= needs .* a time zone"),
        ({"cron": "@daily", "tz": timezone(timedelta(hours=2))}, TypeError, "Europe/Berlin"),
        ({"cron": "@daily", "tz": nameless}, TypeError, "Europe/Berlin"),
        ({"cron": "@daily", "tz": "Mars/Olympus"}, BadRequest, "Mars/Olympus"),
        ({"cron": "61 * * * *"}, BadRequest, "minute"),
        ({"every": 0}, BadRequest, "every_ms"),
    ]:
        with pytest.raises(error, match=text):
            client.schedule(queue, "wrong", **options)
    assert client.schedules(queue) == []


def test_changes_whose_replies_are_dropped_happen_once(connect, proxy, client, queue):
    def losing_its_reply(method, *args, **options):
        proxy.drop_reply(to=method.encode())
        return getattr(flaky, method)(queue, *args, **options)

    flaky = connect(proxy.url)
    first, *_ = losing_its_reply("schedule", "poll", every=3600)
    fired = losing_its_reply("trigger", "poll")
    assert losing_its_reply("pause_schedule", "poll") == first
    assert [it["last_id"] for it in losing_its_reply("schedules")] == [fired]
    assert losing_its_reply("unschedule", "poll") is True
    assert proxy.dropped_replies == 5
    assert [message.id for message in client.peek(queue, 9)] == [fired]
