"""Finding the cause of dead letters, and curing it, through the Node client."""

from qd.testing import Daemon
from tests.languages.node import run_node


def test_causes_add_up_over_pages_and_one_is_redriven_within_the_limits(tmp_path):
    code = """
    const client = new Client();
    const queue = "q";
    const kill = async (count, error) => {
      const ids = await client.putMany(queue, Array(count).fill("x"));
      const { lease } = await client.call("take", { queue, max: count });
      await client.call("nack", { lease, all: true, dead: true, error });
      return ids;
    };
    await kill(1, "__proto__");
    const timedOut = [];
    for (let n = 0; n < 250; n++) timedOut.push(...(await kill(100, `timeout after ${n} ms`)));

    const first = await client.call("errors", { queue });
    assert.notEqual(first.cursor, null);
    const [largest, other] = await client.errors(queue);
    assert.deepEqual([largest.count, largest.id], [25_000, timedOut.at(-1)]);
    assert.equal(largest.error, "timeout after 249 ms");
    assert.equal(largest.first_at_ms, first.errors.find(({ cause }) => cause === largest.cause).first_at_ms);
    assert.ok(largest.last_at_ms > largest.first_at_ms);
    assert.deepEqual([other.cause, other.count], ["__proto__", 1]);

    const redriven = [];
    for await (const ids of client.search(queue, "dead", { cause: largest.cause })) {
      assert.equal((await client.call("redrive", { queue, ids })).count, ids.length);
      redriven.push(...ids);
    }
    assert.deepEqual(redriven, timedOut);
    for await (const ids of client.search(queue, "dead", { error_text: "TIMEOUT" })) assert.fail(`${ids}`);
    assert.deepEqual(await client.errors("no.such.queue"), []);
    """
    with Daemon(tmp_path, "--max-messages", "100") as daemon:
        run_node(code, QD_URL=daemon.url)
