"""More than one log through the Node client: `Shards`, and the arguments of forwarding."""

from qd.testing import Daemon
from qd_client import Client, Shards
from tests.languages.node import ROOT, run_node, start_node

SHARDS = 'import { Shards } from "qd-client";'


def test_each_key_goes_to_the_shard_of_its_vector():
    code = """
    import { readFileSync } from "node:fs";
    const examples = JSON.parse(readFileSync(process.env.VECTORS, "utf8")).shards;
    assert.ok(examples.length > 0);
    for (const { names, key, name } of examples) {
      const urls = names.map((each) => [each, "qd://never-dialled"]);
      for (const shards of [new Shards(Object.fromEntries(urls)), new Shards(new Map(urls.reverse()))]) {
        assert.equal(shards.nameFor(key), name);
        assert.equal(shards.clientFor(key), shards.clients[name]);
      }
    }
    """
    run_node(SHARDS + code, VECTORS=ROOT / "client" / "vectors.json")


def test_what_would_misplace_keys_is_refused():
    code = r"""
    const url = "qd://never-dialled";
    for (const urls of [undefined, null, url, [url], {}]) assert.throws(() => new Shards(urls), /name: url/);
    for (const b of [undefined, "", " ", 7733]) assert.throws(() => new Shards({ a: url, b }), /"b" needs a/);
    assert.throws(() => new Shards({ a: url, b: "http://b" }), /shard "b": bad qd URL/);
    assert.throws(() => new Shards({ "qd://secret@a": "a" }), /^(?!.*secret).*name is a URL/);
    assert.throws(() => new Shards(new Map([[1, url]])), /name must be a string/);
    assert.throws(() => new Shards({ a: url }, { timeout: 5 }), /unknown option "timeout"/);

    const shards = new Shards({ ["__proto__"]: url });
    assert.ok(shards.clientFor("") instanceof Client);
    assert.throws(() => (shards.clients.b = shards.clientFor("")), TypeError);
    for (const key of [42, undefined, Buffer.from("k")]) assert.throws(() => shards.nameFor(key), /a string/);
    assert.throws(() => shards.clientFor("\ud83d"), /lone surrogate/);
    """
    run_node(SHARDS + code)


def test_a_shard_that_is_down_holds_up_no_other_and_keeps_its_keys(qd_daemon, tmp_path):
    code = """
    const shards = new Shards({ a: process.env.A, b: process.env.B }, { name: "mine" });
    const keys = [..."0123456789"];
    const puts = keys.map((key) => shards.clientFor(key).put("q", key));
    await Promise.all(puts.filter((_, at) => shards.nameFor(keys[at]) === "a"));
    await assert.rejects(shards.clients.b.call("ping", {}, { timeout_ms: 1 }), { code: "unreachable" });
    print((await shards.clients.a.call("clients")).clients.map(({ name }) => name));
    await Promise.all(puts);
    await shards.close();
    for (const client of Object.values(shards.clients)) {
      await assert.rejects(client.call("ping"), { code: "closed" });
    }
    """
    with Daemon(tmp_path / "b") as down:
        down.kill()
        with start_node(SHARDS + code, A=qd_daemon.url, B=down.url) as script:
            assert script.value() == ["mine"]
            down.start()
            script.values()
        with Shards({"a": qd_daemon.url, "b": down.url}) as shards:
            for name, client in shards.clients.items():
                stored = [message.body for message in client.peek("q", max=10)]
                assert stored == [key for key in "0123456789" if shards.name_for(key) == name] != []


def test_a_batch_is_taken_stored_once_and_acked(qd_daemon):
    code = """
    const client = new Client();
    await client.putMessages("from", [{ body: "1", tenant: "acme" }, { body: "2", headers: { a: "b" } }]);
    const { lease, holder, messages } = await client.call("take", { queue: "from", forward: "me", max: 9 });
    assert.equal(holder, "me");
    const [forwarder, first, last] = [Number.MAX_SAFE_INTEGER, messages[0].number, messages[1].number];
    const part = {
      queue: "to",
      messages: messages.map(({ body, headers, options }) => ({ ...options, body, headers })),
      receipt: { source: "here", forwarder, batch: lease, first, last },
    };
    assert.equal((await client.call("put", part)).ids.length, 2);
    const again = await client.call("put", part);
    assert.deepEqual([again.ids, again.receipt], [[], { forwarder, batch: lease, last }]);
    assert.equal((await client.call("ack", { lease, ids: messages.map(({ id }) => id) })).count, 2);
    print((await client.takeMany("to", 9)).map(({ body, tenant, headers }) => [body, tenant, headers]));
    """
    assert run_node(code, QD_URL=qd_daemon.url) == [[["1", "acme", {}], ["2", None, {"a": "b"}]]]


def test_nothing_gives_an_outgoing_batch_back_unasked(qd_daemon):
    code = """
    const client = new Client();
    const args = { queue: "q", forward: "me", wait_ms: 60_000 };
    await client.put("q", "x");
    for (const option of ["signal", "abandon"]) {
      const stop = new AbortController();
      const taking = client.call("take", args, { [option]: stop.signal });
      stop.abort();
      await Promise.allSettled([taking, client.call("ping")]);
    }
    await assert.rejects(client.consume("q", () => {}, { forward: "me" }), /use qd forward/);
    await Promise.all([client.call("take", args), client.close()]);
    """
    run_node(code, QD_URL=qd_daemon.url)
    with Client(qd_daemon.url) as client:
        batch = client.call("take", queue="q", forward="another")
        assert (batch["holder"], batch["lease"]) == ("me", 1)
