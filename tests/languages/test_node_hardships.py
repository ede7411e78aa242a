"""The Node client in a busy application: a blocked event loop, a slow link, outages and other realms."""

import ssl
import threading

import pytest
import trustme

from qd.testing import Daemon
from tests.languages.node import run_node, start_node
from tests.languages.peer import HangUp, Peer, closed_port, refuse
from tests.support.environment import eventually
from tests.support.proxy import Proxy

EVENTS = """
const client = new Client(undefined, { timeout_ms: 300 });
client.on("connected", (daemon) => print(daemon));
client.on("disconnected", (error) => print(error instanceof QdError && error.code));
const patiently = { timeout_ms: 60_000 };
"""


@pytest.fixture(scope="module", autouse=True)
def slow_upload(tmp_path_factory):
    """It takes 19 s, so it runs beside the other tests, and the last one sees how it went."""
    code = """
    const client = new Client();
    await client.put("q", Buffer.alloc(600_000));
    print((await client.call("stats")).ready);
    """
    with Daemon(tmp_path_factory.mktemp("upload") / "data") as daemon, Proxy(daemon.port) as proxy:
        proxy.bytes_per_s = 32_000
        with start_node(code, QD_URL=proxy.url) as script:
            yield script, proxy


def test_replies_that_came_while_the_loop_was_blocked_are_read_before_any_timeout(
    qd_daemon, qd_client, wire, tmp_path
):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca")
    code = """
    const { QD_URL, TLS_URL } = process.env;
    const clients = Array.from({ length: 5 }, () => new Client());
    const secure = new Client(TLS_URL);
    await Promise.all([...clients, secure].map((client) => client.call("ping")));
    let timeout_ms = 1000;
    const pop = (client, queue, wait_ms) => client.call("pop", { queue, wait_ms }, { timeout_ms }).then(
      ({ messages }) => messages[0]?.body.length ?? "empty",
      ({ code }) => code,
    );

    const pops = { written: pop(clients[0], "small"), large: pop(clients[1], "large") };
    pops.tls = pop(secure, "large");
    await new Promise((resolve) => process.nextTick(resolve));
    timeout_ms = 2500; // The daemon sees these only after the block, and may be slow.
    pops.unwritten = pop(clients[2], "small");
    pops.unwritten_large = pop(clients[3], "large");
    pops.unwritten_wait = pop(clients[4], "none", 1000);
    pops.unconnected = pop(new Client(QD_URL), "small");
    pops.unconnected_tls = pop(new Client(TLS_URL), "small");
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3000);
    for (const name in pops) pops[name] = await pops[name];
    print(pops);
    """
    qd_client.put_many("small", ["x"] * 4)
    qd_client.put_many("large", [bytes(6_000_000)] * 3)
    lock = threading.Lock()

    def relay(op, args):
        with lock:
            return wire.call(op, **args)

    with Peer(relay, tls=context) as secure:
        [lengths] = run_node(code, QD_URL=qd_daemon.url, TLS_URL=f"qds://{secure.address}?ca={tmp_path}/ca")
    assert lengths == {
        **dict.fromkeys(["written", "unwritten", "unconnected", "unconnected_tls"], 1),
        **dict.fromkeys(["large", "tls", "unwritten_large"], 6_000_000),
        "unwritten_wait": "empty",
    }


def test_a_call_still_times_out_in_a_loop_that_is_always_busy():
    code = """
    setInterval(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 150), 1).unref();
    await assert.rejects(new Client(undefined, { timeout_ms: 300 }).put("q", "x"), { code: "unreachable" });
    """
    with closed_port() as address:
        run_node(code, QD_URL=address)


@pytest.mark.parametrize("clocks", ["Date, performance", "Date"], ids=["frozen process", "suspended machine"])
def test_a_change_that_the_daemon_may_have_forgotten_is_not_made_twice_or_called_refused(clocks):
    code = """
    const client = new Client(), stop = new AbortController();
    client.on("disconnected", () => {
      for (const clock of [CLOCKS]) {
        const now = clock.now.bind(clock);
        clock.now = () => now() + 16 * 60_000;
      }
    });
    await client.put("q", "x").then(print, ({ code }) => print(code));
    await client.consume("q", async (message) => {
      const steps = [["ack", message], ["put", { queue: "next", body: "x" }]];
      await client.atomic(steps).then(print, ({ code }) => print(code));
      stop.abort();
    }, { signal: stop.signal });
    """

    def forgetful(op, args):
        if op in ("put", "atomic") and len(peer.seen(op)) == 1:
            raise HangUp
        if op == "atomic":
            refuse("lease_lost", index=0)  # The first copy has ended the lease.
        taken = {"queue": "q", "lease": 1, "lease_ms": 600_000, "messages": [{"id": 1, "body": ""}]}
        return {"put": {"ids": [2]}, "take": taken}.get(op, {})

    with Peer(forgetful) as peer:
        assert run_node(code.replace("CLOCKS", clocks), QD_URL=peer.address) == ["outcome_unknown"] * 2
    assert (len(peer.seen("put")), len(peer.seen("atomic"))) == (1, 2)


def test_bytes_of_another_realm_are_bytes(qd_daemon):
    code = """
    import { runInNewContext } from "node:vm";

    const client = new Client(), expected = Buffer.from([0, 255]);
    const foreign = () => runInNewContext("new Uint8Array([7, 0, 255]).subarray(1)");
    const id = await client.put("q", foreign(), runInNewContext("({ keep_ms: 60000, headers: { a: 'b' } })"));
    const flow = client.newFlow("f"), reused = foreign();
    flow.add("member", reused);
    reused.fill(1);
    await flow.submit();
    assert.deepEqual((await client.take("member")).body, expected);

    const stop = new AbortController();
    await client.consume("q", () => (stop.abort(), foreign()), { signal: stop.signal });
    const { message } = await client.call("get", { queue: "q", id });
    assert.deepEqual([message.body, message.result], [expected, expected]);
    """
    run_node(code, QD_URL=qd_daemon.url)


def test_replies_are_read_in_a_sandbox_whose_uint8array_is_not_that_of_buffer(qd_daemon):
    code = """
    globalThis.Uint8Array = (await import("node:vm")).runInNewContext("Uint8Array");
    const client = new Client(), bodies = ["text", Buffer.from("bytes")];
    await client.putMany("q", bodies);
    assert.deepEqual((await client.takeMany("q", 2)).map(({ body }) => body), bodies);
    """
    run_node(code, QD_URL=qd_daemon.url)


def test_an_outage_that_fails_a_handler_after_its_ack_is_a_warning(qd_daemon):
    code = """
    process.on("warning", ({ message }) => print(message));
    const client = new Client(), away = new Client(process.env.AWAY, { timeout_ms: 1 });
    await client.putMany("q", ["first", "last"]);
    const stop = new AbortController();
    await client.consume("q", async (message) => {
      if (message.body === "last") return stop.abort();
      await message.ack();
      await away.put("next", "x");
    }, { signal: stop.signal });
    """
    with closed_port() as away:
        [warning] = run_node(code, QD_URL=qd_daemon.url, AWAY=away)
    assert "was settled, and then its handler failed" in warning


def test_a_wrong_token_ends_a_consumer():
    with Peer(lambda op, args: refuse("unauthorized")) as peer:
        code = "await assert.rejects(new Client().consume('q', assert.fail), { code: 'unauthorized' });"
        run_node(code, QD_URL=peer.address)


def test_a_consumer_without_a_handler_takes_nothing(qd_daemon, qd_client):
    code = """
    const consuming = new Client().consume("q", { lease_ms: 5000 }, { signal: AbortSignal.timeout(2000) });
    await assert.rejects(consuming, { name: "TypeError", message: /handler/ });
    """
    qd_client.put("q", "x", max_attempts=1)
    run_node(code, QD_URL=qd_daemon.url)
    assert qd_client.stats("q")["ready"] == 1


def test_a_handler_may_settle_its_message_by_any_call(qd_daemon, qd_client):
    code = """
    process.on("warning", ({ message }) => print(message));
    const client = new Client(), stop = new AbortController();
    const next = ["put", { queue: "next", body: "x" }];
    const absent = ["cancel", { queue: "q", key: "absent", must: true }];
    const handlers = {
      "typed": (message) => client.atomic([["ack", message], next]),
      "all": ({ lease }) => client.call("atomic", { ops: [["ack", { lease, all: true }], next] }),
      "ids": ({ lease, id, log_id }) => client.call("ack", { lease, ids: [id] }, { log_id }),
      "nack": ({ lease }) => client.call("nack", { lease, all: true, dead: true }),
      "release": ({ lease }) => client.call("release", { lease, all: true, delay_ms: 600_000 }),
      "none of its ids": ({ lease }) => client.call("ack", { lease, ids: [] }),
      "refused": (message) => assert.rejects(client.atomic([["ack", message], absent]), { index: 1 }),
      "last": () => stop.abort(),
    };
    await client.putMany("q", Object.keys(handlers));
    await client.consume("q", (message) => handlers[message.body](message), { signal: stop.signal });
    """
    assert run_node(code, QD_URL=qd_daemon.url) == []
    stats = qd_client.stats("q")
    assert [stats[name] for name in ("done_total", "dead", "delayed", "leased")] == [6, 1, 1, 0]
    assert qd_client.length("next") == 2


def test_many_waits_share_a_signal_without_a_warning(qd_daemon):
    code = """
    import { getEventListeners } from "node:events";

    process.on("warning", ({ name }) => print(name));
    const client = new Client(), stop = new AbortController(), { signal } = stop;
    const id = await client.put("kept", "x", { keep_ms: 60_000 }), flow = client.newFlow("f");
    flow.add("member", "x");
    void flow.submit();
    const waits = Array.from({ length: 20 }, () => [
      client.consume("q", assert.fail, { signal }),
      assert.rejects(flow.wait({ signal }), { name: "AbortError" }),
      assert.rejects(client.get("kept", id, { wait_ms: 600_000, signal }), { name: "AbortError" }),
    ]);
    await client.take("other", { signal }); // One that ends leaves the others listening.
    assert.equal((await client.call("stats", { queue: "q" })).waiting, 20);
    stop.abort();
    await Promise.all(waits.flat());
    assert.deepEqual(getEventListeners(signal, "abort"), []);
    """
    assert run_node(code, QD_URL=qd_daemon.url) == []


def test_consumers_and_their_acks_outlast_an_outage_of_many_timeouts(qd_daemon, qd_client):
    code = """
    const client = new Client(undefined, { timeout_ms: 300 }), stop = new AbortController();
    const away = new Promise((resolve) => client.once("disconnected", resolve));
    const consuming = Array.from({ length: 20 }, () => client.consume("q", async (message) => {
      print([message.body, message.attempt]);
      await away;
      const next = ["put", { queue: "next", body: "" }];
      if (message.body === "acks") await client.atomic([["ack", message], next]);
    }, { signal: stop.signal }));
    await away;
    await client.call("ping", {}, { timeout_ms: 1200 }).catch(({ code }) => print(code));
    await proceed();
    stop.abort();
    await Promise.all(consuming);
    """
    qd_client.put_many("q", ["returns", "acks"])
    with start_node(code, QD_URL=qd_daemon.url) as script:
        assert sorted([script.value(), script.value()]) == [["acks", 1], ["returns", 1]]
        qd_daemon.kill()
        assert script.value() == "unreachable"
        qd_daemon.start()
        qd_client.put("q", "later")
        assert script.value() == ["later", 1]
        eventually(lambda: qd_client.stats("q")["done_total"] == 3)
        script.proceed()
        assert script.values() == []
        assert script.errors.count("Warning:") == script.errors.count("still trying") == 1
    assert qd_client.length("next") == 1


@pytest.mark.parametrize("ending", ["stop.abort()", "await client.close()"])
def test_a_consumer_can_be_stopped_in_an_outage(qd_daemon, qd_client, ending):
    code = f"""
    const client = new Client(undefined, {{ timeout_ms: 300 }}), stop = new AbortController();
    const away = new Promise((resolve) => client.once("disconnected", resolve));
    const consume = () => client.consume("q", () => (print("working"), away), {{ signal: stop.signal }});
    const consuming = [consume(), consume()];
    await away;
    await assert.rejects(client.call("ping"), {{ code: "unreachable" }});
    {ending};
    await Promise.all(consuming);
    """
    qd_client.put("q", "x")
    with start_node(code, QD_URL=qd_daemon.url) as script:
        assert script.value() == "working"
        qd_daemon.kill()
        assert script.values() == []
        assert "may run again" in script.errors


def test_each_outage_is_one_event_and_a_listener_that_throws_harms_no_call(qd_daemon, qd_client):
    code = """
    let thrown = 0;
    process.on("uncaughtException", (error) => (error === "from a listener" ? thrown++ : process.exit(1)));
    for (const name of ["connected", "disconnected"]) client.on(name, () => { throw "from a listener"; });
    await client.call("ping").catch(() => print("gave up"));
    await client.call("take", { queue: "q", wait_ms: 600_000 }, patiently);
    await client.close();
    await new Promise(setImmediate);
    print(thrown);
    """
    daemon = {"address": f"127.0.0.1:{qd_daemon.port}", "log_id": qd_client.hello()["log_id"]}
    qd_daemon.kill()
    with start_node(EVENTS + code, QD_URL=qd_daemon.url) as script:
        assert [script.value(), script.value()] == ["unreachable", "gave up"]
        qd_daemon.start()
        assert script.value() == daemon
        qd_daemon.restart()
        qd_client.put("q", "x")
        assert script.values() == ["unreachable", daemon, 4]


def test_an_address_that_is_passed_over_is_no_outage():
    with closed_port() as down, Peer() as peer:
        events = run_node(
            EVENTS + "await client.call('ping', {}, patiently);", QD_URL=f"{down},{peer.address}"
        )
    assert events == [{"address": peer.address}]


def test_a_put_of_600_kb_passes_a_link_of_32_kb_a_second(slow_upload):
    script, proxy = slow_upload
    assert script.values() == [1]
    assert proxy.sent.count(b"once") == 1
