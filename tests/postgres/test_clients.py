"""Every client rides through the loss of its leader, with no code of the user's to help it."""

import asyncio
import json
import subprocess
import sys
from contextlib import nullcontext

import pytest

from qd_client import AsyncClient, Client
from qd_client.worker import enqueue
from tests.celery_broker.site import open_site
from tests.languages.node import start_node
from tests.support.environment import eventually
from tests.worker.processes import Processes, counts


def kill_before_it_confirms(leader, body):
    """The put commits, and only a resend with `once` can learn that."""
    (link,) = leader.links.values()
    link.drop_reply(to=body, then=leader.kill)


def test_the_python_client_stores_a_put_in_doubt_once(pair):
    leader, standby = pair.roles()
    with Client(f"qd://{standby.address},{leader.address}") as client:
        client.put("q", "before")
        held = client.take("q")
        kill_before_it_confirms(leader, b"in doubt")
        id_ = client.put("q", "in doubt")
        eventually(standby.leads)
        held.ack()
        assert [(it.id, it.body) for it in client.pop_many("q", 9)] == [(id_, "in doubt")]


def test_the_async_client_leaves_a_frozen_leader(pair):
    leader, _ = pair.roles()

    async def ride():
        async with AsyncClient(pair.url, heartbeat=0.5) as client:
            waiting = asyncio.create_task(client.take("late", wait=60))
            await client.ping()
            with leader.frozen():
                await asyncio.gather(*(client.put("q", str(number)) for number in range(20)))
                await client.put("late", "at last")
                assert (await waiting).body == "at last"
            assert sorted(int(it.body) for it in await client.pop_many("q", 99)) == list(range(20))

    asyncio.run(ride())


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_the_node_client(pair, fault):
    leader, standby = pair.roles()
    code = """
        const client = new Client(undefined, { silence_ms: 1000 });
        await client.put("q", "before");
        const held = await client.take("q");
        print("ready");
        await proceed();
        await client.put("q", "in doubt");
        await held.ack();
        print((await client.call("pop", { queue: "q", max: 9 })).messages.map((it) => it.body));
        await client.close();
    """
    with start_node(code, QD_URL=pair.url) as script:
        assert script.value() == "ready"
        if fault == "killed":
            kill_before_it_confirms(leader, b"in doubt")
        with leader.frozen() if fault == "frozen" else nullcontext():
            script.proceed()
            assert script.values() == [["in doubt"]]
            eventually(standby.leads)


def test_the_command_line(pair):
    def qd(*words):
        command = [sys.executable, "-m", "qd", *words, "--url", pair.url]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout

    leader, standby = pair.roles()
    kill_before_it_confirms(leader, b"in doubt")
    qd("put", "q", "in doubt")
    eventually(standby.leads)
    assert json.loads(qd("stats", "q", "--json"))["ready"] == 1


def test_the_worker_finishes_a_job_that_it_began_under_the_old_leader(pair, tmp_path):
    leader, _ = pair.roles()
    with Client(pair.url) as client, Processes(tmp_path) as processes:
        enqueue(client, "jobs", "gated", "a")
        processes.start("qd", "worker", "tests.worker.app:worker", "--url", pair.url)
        processes.await_mark("start a")
        leader.kill()
        processes.open("a")
        enqueue(client, "jobs", "note", "next")
        eventually(lambda: counts(client, "jobs") == {})
        assert sorted(processes.marks()) == ["end a", "next", "start a"]


def test_celery_finishes_a_task_and_returns_results(pair, tmp_path):
    leader, _ = pair.roles()
    with open_site(pair.url, tmp_path) as site:
        site.send("gated", "a")
        site.worker()
        site.processes.await_mark("start a")
        leader.kill()
        site.processes.open("a")
        assert site.send("add", 2, 3).get(timeout=60) == 5
        eventually(lambda: counts(site.client, "celery") == {})
        assert site.processes.marks() == ["start a", "end a"]
