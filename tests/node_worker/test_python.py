"""Either language enqueues what the other runs."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from qd_client import ResultLost
from qd_client.worker import Handle, JobFailed, Worker, enqueue, job_headers
from tests.node_worker.snippets import Node

DATA = {"text": "é😀\u2028", "numbers": [1, 0.5, 1e300, 2**53 - 1], "digits": "9" * 20, "none": None}
NOON = datetime(2031, 5, 4, 12, tzinfo=UTC)


@dataclass
class Meeting:
    at: datetime
    guests: int


def python_worker(queue):
    worker = Worker(queue)

    @worker.task("invite", version=2)
    def invite(meeting: Meeting, more: int = 1) -> Meeting:
        return Meeting(meeting.at, meeting.guests + more)

    @worker.job("echo")
    def echo(job):
        return job.data

    return worker, invite


def test_node_runs_what_python_enqueues(node, client):
    queue, (_, invite) = node.queue, python_worker(node.queue)
    typed = invite.options(client=client).enqueue(Meeting(NOON, 2), more=3)
    echoed, nothing, rounded, lost = (
        Handle(queue, enqueue(client, queue, type_, data), client=client)
        for type_, data in [("echo", DATA), ("echo", None), ("echo", {"id": 2**53 + 1}), ("lose", None)]
    )
    raw = Handle(queue, client.put(queue, b"\x00\xff", headers=job_headers("reverse")), client=client)
    client.schedule(queue, "nightly", json=None, cron="0 3 1 1 *", headers=job_headers("when"), tenant="acme")
    scheduled = Handle(queue, client.trigger(queue, "nightly"), client=client)
    node.run("""
        const worker = watched().job("echo", (job) => job.data).job("lose", () => 7n);
        worker.job("invite", ({ data: { meeting, more } }) => ({
          at: new Date(meeting.at), guests: meeting.guests + more,
        }), { version: 2 });
        worker.job("reverse", (job) => job.data.reverse(), { decode: (body) => body });
        worker.job("when", (job) => [job.schedule, job.tenant, job.due_at_ms > 1e12, typeof job.log_id]);
        await worker.run({ burst: true });
    """)
    assert typed.result(timeout=5) == Meeting(NOON, 5)
    assert [each.result(timeout=5) for each in (echoed, nothing, raw)] == [DATA, None, b"\xff\x00"]
    assert scheduled.result(timeout=5) == ["nightly", "acme", True, "string"]
    with pytest.raises(ResultLost, match="BigInt"):
        lost.result(timeout=5)
    with pytest.raises(JobFailed, match="would round the integer 9007199254740993"):
        rounded.result(timeout=5)


def test_python_runs_what_node_enqueues_in_any_way(node, client):
    code = """
        const meeting = { at: new Date("2031-05-04T12:00:00Z"), guests: 2 };
        const echo = (data) => client.jobMessage("echo", data, { headers: { trace: "kept" } });
        const { body, headers } = echo("flow"), flow = client.newFlow("f");
        const step = flow.add(Q, body, { headers }), ops = [["put", { queue: Q, ...echo("atomic") }]];
        await flow.submit();
        await client.schedule(Q, "yearly", body, { cron: "@yearly", headers });
        await client.subscribe(Q, Q);
        const ids = [
          await client.enqueue(Q, "invite", { meeting }, { version: 2 }),
          await client.enqueue(Q, "echo", "half \\ud83d"),
          await client.enqueue(Q, "echo"),
          (await client.putMessages(Q, [echo("bulk")])).ids[0],
          (await client.call("atomic", { ops })).results[0].ids[0],
          (await client.publishMessages(Q, [echo("topic")])).queues[Q][0],
          await client.trigger(Q, "yearly"),
          step.id,
        ];
        print(ids.length);
        await proceed();
        for (const id of ids) print(await client.result(Q, id));
        const stored = await get(step.id);
        assert.deepEqual(stored.headers, { trace: "kept", "job-type": "echo", "job-version": "1" });
    """
    worker, _ = python_worker(node.queue)
    with node.start(code) as script:
        assert script.value() == worker.drain(client)
        script.proceed()
        invited, *echoed = script.values()
    assert invited == {"at": "2031-05-04T12:00:00Z", "guests": 3}
    assert echoed == ["half \ud83d", None, "bulk", "atomic", "topic", "flow", "flow"]


def test_node_reads_the_json_that_python_reads(qd_daemon, qd_client):
    """A byte-order mark, as an editor leaves it, and a document with long digits and millions of escapes."""
    bodies = ['\ufeff["a"]', b'\xef\xbb\xbf["a"]', json.dumps(["1" * 16, "\n" * 7_000_000])]
    ids = qd_client.put_many("jobs", bodies, headers=job_headers("count"), keep=60)
    Node(qd_daemon.url).run('await watched().job("count", (job) => job.data.length).run({ burst: true });')
    assert [Handle("jobs", id_, client=qd_client).result(timeout=5) for id_ in ids] == [1, 1, 2]
