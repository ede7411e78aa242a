"""Schedules and topics through the Node client."""

import pytest

from qd.testing import Daemon
from tests.languages.node import run_node
from tests.languages.peer import Peer, losing_first_replies, sparse_pages

CLIENT = """
const client = new Client();
const peek = async (queue) => (await client.call("peek", { queue, max: 9 })).messages;
const ids = async (queue) => (await peek(queue)).map(({ id }) => id);
"""


@pytest.fixture
def node(qd_daemon):
    return lambda code: run_node(CLIENT + code, QD_URL=qd_daemon.url)


def test_a_schedule_is_paused_triggered_resumed_and_removed(node):
    node("""
    const year = new Date().getUTCFullYear() + 2;
    const terms = { cron: "0 12 * * *", tz: "Asia/Tokyo", start_at_ms: Date.UTC(year, 0), priority: 3 };
    const upcoming = await client.schedule("q", "noon", Buffer.from([255]), terms);
    assert.deepEqual(upcoming, [1, 2, 3, 4, 5].map((day) => Date.UTC(year, 0, day, 3)));
    await client.schedule("other", "poll", "", { every_ms: 3_600_000 });

    assert.equal(await client.pauseSchedule("q", "noon"), upcoming[0]);
    const id = await client.trigger("q", "noon");
    const [{ paused, last_id, body }, ...rest] = await client.schedules("q");
    assert.deepEqual([paused, last_id, body, rest], [true, id, Buffer.from([255]), []]);
    await client.pauseSchedule("q", "noon", false);
    const listed = await client.schedules(undefined, { prefix: "n", bodies: false });
    assert.deepEqual(listed.map((it) => [it.name, it.paused, "body" in it]), [["noon", false, false]]);

    assert.equal(await client.unschedule("q", "noon"), true);
    assert.equal(await client.unschedule("q", "noon"), false);
    await assert.rejects(client.trigger("q", "noon"), { code: "not_found" });
    await assert.rejects(client.schedule("q", "noon", "", { cron: "noon" }), { code: "bad_request" });
    """)


def test_every_way_to_publish_reaches_each_queue_that_has_room(node):
    node("""
    await assert.rejects(client.publish("a.b", "x"), { code: "not_found" });
    assert.deepEqual(await client.publish("a.b", "x", { must: false }), { queues: {}, skipped: [] });
    await client.subscribe("__proto__", "a.*");
    await client.subscribe("small", "#", { when_full: "skip" });
    await client.call("configure", { queue: "small", settings: { max_messages: 1 } });

    const one = await client.publish("a.b", "1", { tenant: "t" });
    const many = await client.publishMany("a.b", ["2", "3"]);
    const own = await client.publishMessages("a.c", [{ body: "4", key: "k" }], { tenant: "t" });
    assert.deepEqual(Object.keys(one.queues), ["__proto__", "small"]);
    assert.deepEqual([one, many, own].map(({ skipped }) => skipped), [[], ["small"], ["small"]]);
    assert.deepEqual([one, many, own].flatMap(({ queues }) => queues["__proto__"]), await ids("__proto__"));
    const copies = (await peek("__proto__")).map(({ body, topic, tenant }) => [body, topic, tenant].join());
    assert.deepEqual(copies.sort(), ["1,a.b,t", "2,a.b,", "3,a.b,", "4,a.c,t"]);

    const subscription = { queue: "small", topic: "#", when_full: "skip", skipped_total: 3 };
    assert.deepEqual(await client.subscriptions("small"), [subscription]);
    assert.equal(await client.unsubscribe("small", "a.b"), false);
    assert.equal(await client.unsubscribe("small", "#"), true);
    """)


def test_requeue_keeps_the_topic_or_the_schedule_and_its_time(node):
    node("""
    async function requeued(queue) {
      await (await client.take(queue, { wait_ms: 20_000 })).requeue({ delay_ms: 10 });
      const { topic, schedule, due_at_ms } = await client.take(queue, { wait_ms: 20_000 });
      return [topic, schedule, due_at_ms];
    }
    const start_at_ms = Date.now() - 600_000;
    await client.schedule("q", "hourly", "", { every_ms: 3_600_000, start_at_ms });
    assert.deepEqual(await requeued("q"), [undefined, "hourly", start_at_ms]);
    await client.subscribe("events", "#");
    await client.publish("a.b", "x", { key: "k" });
    assert.deepEqual((await requeued("events")).slice(0, 2), ["a.b", undefined]);
    """)


def test_changes_whose_replies_are_lost_happen_once(wire):
    code = """
    await client.schedule("q", "poll", "", { every_ms: 3_600_000 });
    await client.pauseSchedule("q", "poll");
    await client.subscribe("q", "#");
    const stored = [await client.trigger("q", "poll"), ...(await client.publish("a", "x")).queues.q];
    assert.deepEqual(await ids("q"), stored);
    print([(await client.schedules()).length, (await client.subscriptions()).length]);
    print([await client.unschedule("q", "poll"), await client.unsubscribe("q", "#")]);
    """
    ops = ["schedule", "pause_schedule", "trigger", "schedules", "unschedule"]
    ops += ["subscribe", "publish", "subscriptions", "unsubscribe"]
    with Peer(losing_first_replies(wire, *ops)) as relay:
        assert run_node(CLIENT + code, QD_URL=relay.address) == [[1, 1], [True, True]]
    assert {len(relay.seen(op)) for op in ops} == {2}


def test_listings_are_whole_under_a_low_limit(tmp_path):
    code = """
    for (const name of "abcde") {
      await client.schedule("q", name, "", { cron: "@yearly" });
      await client.subscribe("q", name);
    }
    print((await client.schedules()).map(({ name }) => name).join(""));
    print((await client.subscriptions()).map(({ topic }) => topic).join(""));
    """
    with Daemon(tmp_path, "--max-messages", "2") as daemon:
        assert run_node(CLIENT + code, QD_URL=daemon.url) == ["abcde", "abcde"]


def test_listings_go_on_through_short_and_empty_pages():
    code = "print(await client.schedules()); print(await client.subscriptions());"
    with Peer(sparse_pages) as peer:
        assert run_node(CLIENT + code, QD_URL=peer.address) == [[1, 2, 3]] * 2
