"""Tenants, and the copy that must keep one, through the Node client."""

import pytest

from qd.testing import Daemon
from tests.languages.node import run_node
from tests.languages.peer import Peer, losing_first_replies

CLIENT = """
const client = new Client();
const call = (op, args) => client.call(op, { queue: "q", ...args });
const putFor = (tenants) =>
  client.putMessages("q", [...tenants].map((tenant, n) => ({ body: `${n}`, tenant })));
const names = async (args) => (await call("tenants", args)).tenants.map(({ name }) => name).join("");
"""


@pytest.fixture
def node(qd_daemon):
    return lambda code: run_node(CLIENT + code, QD_URL=qd_daemon.url)


def test_every_way_to_put_names_a_tenant(node):
    node("""
    const id = await client.put("q", "x", { tenant: "a" });
    await client.putMany("q", ["x"], { tenant: "b" });
    await client.putMessages("q", [{ body: "x" }, { body: "x", tenant: "__proto__" }], { tenant: "c" });
    await client.put("q", "x", { tenant: undefined });
    await assert.rejects(client.put("q", "x", { tenant: "" }), { code: "bad_request", message: /tenant/ });
    assert.deepEqual((await call("scan", { match: { tenant: "a" } })).messages.map(({ id }) => id), [id]);
    const taken = await client.takeMany("q", 9);
    assert.deepEqual(taken.map(({ tenant }) => tenant), ["a", "b", "c", "__proto__", undefined]);
    """)


def test_a_tenant_is_configured_held_and_freed(node):
    node("""
    await call("configure", { settings: { tenant_rate_per_s: 0.25, rate_burst: 9 } });
    const { settings } = await call("configure", { tenant: "a", settings: { weight: 2 } });
    assert.deepEqual(settings, { concurrency: 0, rate_per_s: 0.25, weight: 2, paused: false });
    await putFor("aab");
    await (await client.take("q")).release({ delay_ms: 600_000, hold_tenant: true });
    assert.deepEqual((await call("tenants")).tenants.map(({ held_by }) => held_by), ["hold", null]);
    assert.equal((await call("stats")).tenants_on_hold, 1);
    assert.deepEqual((await client.takeMany("q", 9)).map(({ body }) => body), ["2"]);
    assert.equal((await call("configure", { tenant: "a", reset: true, lift_hold: true })).settings.weight, 1);
    assert.equal((await client.take("q")).body, "1");
    """)


def test_consumers_share_a_tenants_slots_and_wait_for_them(node):
    node("""
    await call("configure", { settings: { tenant_concurrency: 2 } });
    await putFor("a".repeat(12));
    const stop = new AbortController(), leased = [];
    async function handler() {
      if (leased.push((await call("stats")).leased) === 12) stop.abort();
    }
    await Promise.all([1, 2, 3, 4].map(() => client.consume("q", handler, { signal: stop.signal })));
    assert.deepEqual([Math.max(...leased), (await call("stats")).done_total], [2, 12]);
    """)


def test_tenants_are_listed_within_the_daemons_limit(tmp_path):
    code = """
    for (const tenant of "abbccc") await client.put("q", "x", { tenant });
    print([await names({ max: 9 }), await names({ after: "b" }), await names({ order: "ready", max: 9 })]);
    """
    with Daemon(tmp_path, "--max-messages", "2") as daemon:
        assert run_node(CLIENT + code, QD_URL=daemon.url) == [["ab", "c", "cb"]]


def test_a_listing_and_a_requeue_outlive_lost_replies(wire):
    code = """
    await putFor("a");
    await (await client.take("q")).requeue();
    print([await names(), (await call("stats")).put_total]);
    """
    with Peer(losing_first_replies(wire, "tenants", "atomic")) as relay:
        assert run_node(CLIENT + code, QD_URL=relay.address) == [["a", 2]]
    assert len(relay.seen("tenants")) == len(relay.seen("atomic")) == 2


def test_requeue_keeps_the_tenant_and_every_other_option(node):
    node("""
    await call("configure", { settings: { keep_ms: 60_000, dedup_ms: 60_000 } });
    const shared = { tenant: "a", headers: { h: "v" }, priority: 3, group: "g" };
    Object.assign(shared, { max_attempts: 0, backoff_ms: 2, backoff_max_ms: 3 });
    for (const own of [{ keep_ms: 0 }, { keep_ms: 0, key: "k" }, { keep_ms: 5000 }]) {
      const id = await client.put("q", Buffer.from([255]), { ...shared, ...own });
      const taken = await client.take("q");
      await assert.rejects(taken.requeue(5000), TypeError);
      const { message, state } = await call("get", { id: await taken.requeue({ delay_ms: 600_000 }) });
      assert.deepEqual([state, message.body, message.attempt], ["delayed", Buffer.from([255]), 0]);
      for (const [name, value] of Object.entries(shared)) assert.deepEqual(message[name], value, name);
      assert.deepEqual([message.key, message.keep_ms ?? 0], [own.key, own.keep_ms]);
      const original = await call("get", { id }).then(({ message }) => message.outcome, ({ code }) => code);
      assert.equal(original, own.keep_ms ? "cancelled" : "not_found");
    }
    """)


def test_requeue_in_a_handler_settles_the_message_and_yields_to_a_follow_up(node):
    warnings = node("""
    process.on("warning", ({ message }) => print(message));
    await client.put("q", "old", { key: "k" });
    const stop = new AbortController();
    let followUp, copy;
    async function handler(message) {
      stop.abort();
      followUp = await client.put("q", "new", { key: "k", replace: true });
      copy = await message.requeue();
    }
    await client.consume("q", handler, { signal: stop.signal });
    assert.equal(copy, followUp);
    assert.deepEqual((await call("scan", { bodies: true })).messages.map(({ body }) => body), ["new"]);
    """)
    assert warnings == []


def test_requeue_asks_nothing_new_of_a_daemon_without_history():
    answers = {
        "take": {"messages": [{"id": 1, "body": "x", "attempt": 1}], "lease": 1, "queue": "q"},
        "atomic": {"results": [{"count": 1}, {"ids": [2]}]},
    }
    with Peer(lambda op, args: answers.get(op, {})) as peer:
        assert run_node(CLIENT + 'print(await (await client.take("q")).requeue());', QD_URL=peer.address) == [
            2
        ]
    assert peer.seen("atomic")[0]["ops"][1] == ["put", {"queue": "q", "body": "x"}]
