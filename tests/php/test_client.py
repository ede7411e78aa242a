"""What goes in comes out, and each method does what the manual says."""

import json

import pytest

from qd.testing import Daemon
from qd_client.worker import Worker, enqueue
from tests.languages.node import start_node
from tests.php.php import run_php


@pytest.mark.parametrize("settings", [[], ["msgpack.php_only=0", "msgpack.use_str8_serialization=0"]])
def test_any_string_comes_back_unchanged_whatever_php_ini_says(daemon, client, settings):
    code = r"""
    $before = ini_get_all('msgpack');
    $qd = patient();
    $bodies = ['', "\0", "\u{feff}zoë", "\xff", "\xed\xa0\x80", random_bytes(300), random_bytes(3_000_000)];
    $headers = [['0' => 'a'], ['123' => 'b', '' => '', 'body' => 'ü'], []];
    foreach (['kept', 'taken'] as $queue) {
        $qd->putMany($queue, $bodies);
        $qd->call('put', ['queue' => $queue, 'body' => new Binary('text')]);
        $qd->putMessages($queue, array_map(fn ($it) => ['body' => 'x', 'headers' => $it], $headers));
    }
    $taken = $qd->takeMany('taken', 99);
    show(array_column($taken, 'body') === [...$bodies, 'text', 'x', 'x', 'x']);
    show(array_slice(array_column($taken, 'headers'), -3) === $headers);
    show($before === ini_get_all('msgpack'));
    """
    assert run_php(code, *settings, QD_URL=daemon.url) == [True] * 3
    kept = client.peek("kept", 99)
    assert [type(message.body) for message in kept[:8]] == [str] * 3 + [bytes] * 5
    assert [message.headers for message in kept[8:]] == [{"0": "a"}, {"123": "b", "": "", "body": "ü"}, {}]


def test_a_wide_batch_with_references_and_gaps_keeps_its_values(daemon):
    code = """
    $qd = patient();
    $messages = [];
    for ($n = 0; $n < 10_000; $n++) {
        $messages[2 * $n] = ['body' => "$n", 'headers' => ['n' => "$n"], 'priority' => &$shared];
    }
    $shared = 3;
    $ids = $qd->putMessages('q', $messages)['ids'];
    $taken = $qd->takeMany('q', 10_000);
    $back = fn ($message) => array_intersect_key($message->fields, $messages[0]);
    show([array_column($taken, 'id') === $ids, array_map($back, $taken) == array_values($messages)]);
    """
    assert run_php(code, QD_URL=daemon.url) == [[True, True]]


def test_bad_input_is_named_and_stores_nothing(daemon, client):
    code = r"""
    $qd = patient();
    $loop = [];
    $loop['after'] = &$loop;
    foreach ([
        ['headers' => ['body' => "\xff"]], ['headers' => ["\xff" => 'x']], ['key' => "\xff"],
        ['at_ms' => new DateTime()], $loop, ['dealy_ms' => 5], ['headers' => ['n' => 1]],
        [['delay_ms' => 5]],
    ] as $options) {
        show(thrown(fn () => $qd->put('q', 'x', ...$options))->getMessage());
    }
    show(thrown(fn () => $qd->putMessages('q', [['body' => ''], ['body' => '', 'priority' => -1]]))->details);
    show([
        kind(fn () => $qd->enqueue('q', 't', NAN)), kind(fn () => $qd->enqueue('q', 't', "\xff")),
        kind(fn () => $qd->enqueue('q', '')), kind(fn () => $qd->enqueue('q', 't', version: 0)),
        kind(fn () => $qd->enqueue('q', 't', body: 'would be dropped')),
        kind(fn () => $qd->atomic(['ack'])), kind(fn () => $qd->atomic([['ack', 5], []])),
        kind(fn () => $qd->take('q', wait_ms: -1)), kind(fn () => $qd->take('q', wait_ms: '5')),
    ]);
    """
    *messages, details, kinds = run_php(code, QD_URL=daemon.url)
    causes = ['header "body" must be UTF-8', "a name in headers must be UTF-8", "key must be UTF-8"]
    causes += ["at_ms is of type DateTime", "nested too deeply", "dealy_ms", "headers", "by name"]
    for message, cause in zip(messages, causes, strict=True):
        assert message.startswith("bad_request: ")
        assert cause in message
    assert details == {"index": 1}
    assert kinds == ["JsonException"] * 2 + ["InvalidArgumentException"] * 4 + ["bad_request"] * 3
    assert client.length("q") == 0


def test_each_way_to_settle(daemon, client):
    code = r"""
    $qd = new Client(name: 'shop', timeout_ms: 60_000);
    $qd->putMany('q', ['ack', 'nack', 'dead', 'release', 'snooze', 'atomic', 'held'], keep_ms: 60_000);
    [$ack, $nack, $dead, $release, $snooze, $atomic, $held] = $qd->takeMany('q', 9);
    $ack->ack("\xff");
    $nack->nack("caf\xe9", delay_ms: 60_000);
    $dead->nack(new DomainException(str_repeat('é', 9000), previous: new Error('the cause')), dead: true);
    $release->release();
    $snooze->release(delay_ms: 60_000);
    $put = ['put', ['queue' => 'next', 'body' => "\xfe"]];
    $results = $qd->atomic([['ack', $atomic, ['result' => '1']], $put]);
    $held->extend(3_600_000);
    $held->progress(['done' => 0.5]);
    show([$results[0], $atomic->isSettled(), $held->isSettled(), kind($ack->ack(...))]);
    """
    assert run_php(code, QD_URL=daemon.url) == [[{"count": 1}, True, False, "lease_lost"]]
    found = {
        message["body"]: message
        for state in (None, "done")
        for message in client.call("scan", queue="q", state=state, bodies=True)["messages"]
    }
    assert {body: (it["state"], it["attempt"]) for body, it in found.items()} == {
        "ack": ("done", 1),
        "nack": ("delayed", 1),
        "dead": ("dead", 1),
        "release": ("ready", 0),
        "snooze": ("delayed", 0),
        "atomic": ("done", 1),
        "held": ("leased", 1),
    }
    assert client.get("q", found["ack"]["id"]).result == b"\xff"
    assert found["nack"]["error"] == "caf\ufffd"
    assert found["dead"]["error"].startswith("DomainException: éé")
    assert "Caused by Error: the cause" in found["dead"]["error"]
    held = found["held"]
    assert (held["progress"], held["holder"]) == ('{"done":0.5}', "shop")
    assert held["deadline_at_ms"] - held["put_at_ms"] >= 3_600_000
    assert client.peek("next")[0].body == b"\xfe"


def test_cancel_duplicates_pop_and_remove(daemon):
    code = """
    $qd = patient();
    $id = $qd->put('q', 'a', key: 'k');
    $again = $qd->putMessages('q', [['body' => 'b', 'key' => 'k'], ['body' => 'c'], ['body' => 'd']]);
    show([$again['ids'][0] === $id, $again['duplicates'], $again['replaced']]);
    show($qd->cancel('q', key: 'k'));
    show([$qd->cancel('q', $id)['cancelled'], kind(fn () => $qd->cancel('q', $id, must: true))]);
    show($qd->call('remove', ['queue' => 'q', 'offset' => 1])['messages'][0]['body']);
    show($qd->call('pop', ['queue' => 'q'])['messages'][0]['body']);
    show($qd->take('q', wait_ms: 1));
    """
    undone = {"cancelled": True, "delivered": False, "state": "ready", "attempt": 0}
    assert run_php(code, QD_URL=daemon.url) == [[True, [0], []], undone, [False, "not_found"], "d", "c", None]


def test_a_job_is_the_same_as_pythons_and_a_python_worker_runs_it(daemon, client):
    data = {"list": [], "map": {}, "whole": 1.0, "tenth": 0.1, "text": "zoë/😀\n", "id": 2**63 - 1}
    code = r"""
    $data = ['list' => [], 'map' => (object) [], 'whole' => 1.0, 'tenth' => 0.1, 'text' => "zoë/😀\n"];
    $options = ['keep_ms' => 60_000, 'headers' => ['7' => 'x', 'job-type' => 'overruled']];
    show(patient()->enqueue('jobs', 'echo', $data + ['id' => PHP_INT_MAX], ...$options, version: 2));
    """
    [job] = run_php(code, QD_URL=daemon.url)
    enqueue(client, "jobs", "echo", data, version=2, headers={"7": "x"})
    from_php, from_python = client.peek("jobs", 2)
    assert (from_php.body, from_php.headers) == (from_python.body, from_python.headers)

    worker = Worker("jobs")
    worker.job("echo", version=2)(lambda job: [job.data["whole"], job.data["text"], 2**64])
    worker.drain(client)
    [result] = run_php(f"show(patient()->result('jobs', {job}));", QD_URL=daemon.url)
    assert repr(result) == repr([1.0, data["text"], str(2**64)])


def test_php_and_node_run_each_others_jobs_and_read_the_results(daemon):
    data = {"list": [], "map": {}, "tenth": 0.1, "text": "zoë/😀\n", "id": 2**53 - 1, "0": None}
    node = """
    const { Worker } = await import("qd-client");
    const client = new Client();
    const data = JSON.parse(process.env.DATA);
    const id = await client.enqueue("php", "echo", data, { version: 2, keep_ms: 60_000 });
    const stop = new AbortController();
    const worker = new Worker(client, "node");
    worker.job("echo", (job) => ["node", job.data], { version: 3 });
    await worker.on("ended", () => stop.abort()).run({ signal: stop.signal });
    print(await client.result("php", id));
    await client.close();
    """
    php = """
    $qd = patient();
    $echo = fn (Message $job) => [$job->type, $job->version, $job->json(associative: false)];
    (new Consumer($qd, 'php'))->run($echo, limit: 1);
    $id = $qd->enqueue('node', 'echo', json_decode(getenv('DATA')), version: 3, keep_ms: 60_000);
    show($qd->result('node', $id, wait_ms: 60_000));
    """
    with start_node(node, QD_URL=daemon.url, DATA=json.dumps(data)) as script:
        assert run_php(php, QD_URL=daemon.url, DATA=json.dumps(data)) == [["node", data | {"map": []}]]
        assert script.values() == [["echo", 2, data]]


def test_a_job_without_a_result_says_why(daemon):
    code = """
    $qd = patient();
    [$dead, $plain, $cancelled, $ready] = $qd->putMany('q', ['', '', '', ''], keep_ms: 60_000);
    $qd->take('q')->nack('out of paper', dead: true);
    $qd->take('q')->ack();
    $qd->cancel('q', $cancelled);
    foreach ([$dead, $plain, $cancelled, $ready, $ready + 99, $qd->put('q', 'not kept')] as $id) {
        show(thrown(fn () => $qd->result('q', $id, wait_ms: 20))->getMessage());
    }
    """
    errors = run_php(code, QD_URL=daemon.url)
    kinds = [error.partition(":")[0] for error in errors]
    assert kinds == ["job_failed", "result_lost", "job_failed", "job_unfinished", "not_found", "bad_request"]
    assert "out of paper" in errors[0]


def test_it_stays_within_the_daemons_limits(tmp_path):
    code = """
    $qd = patient();
    show(kind(fn () => $qd->put('q', str_repeat('x', 40 << 20))));
    $id = $qd->put('kept', '', keep_ms: 60_000);
    (new Consumer($qd, 'kept', log: fn () => null))->run(fn () => str_repeat('x', 20_000), limit: 1);
    show(kind(fn () => $qd->result('kept', $id)));
    $qd->putMany('q', ['a', 'b']);
    $qd->put('q', 'c');
    show(count($qd->takeMany('q', 100)));
    """
    with Daemon(tmp_path, "--max-messages", "2", "--max-body", "16KiB") as daemon:
        assert run_php(code, "memory_limit=1G", QD_URL=daemon.url) == ["too_large", "result_lost", 2]
