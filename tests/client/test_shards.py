"""`Shards`, and the examples and procedures of docs/several-logs.md."""

import asyncio
import textwrap
from collections import Counter, defaultdict
from contextlib import ExitStack

import pytest

from qd.testing import Daemon
from qd_client import AsyncShards, ClientClosed, Shards, Unreachable
from tests.support.command import Qd
from tests.support.proxy import Proxy
from tests.test_docs import BLOCK, ROOT

PAGE = (ROOT / "docs" / "several-logs.md").read_text()
PUTTING, TYPED_TASK, HAS_STRAYS = (textwrap.dedent(block["code"]) for block in BLOCK.finditer(PAGE))
GROUPS = [f"customer-{number}" for number in range(1, 13)]
OF_A, OF_B = GROUPS[:2]


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    with ExitStack() as running:
        yield {name: running.enter_context(Daemon(tmp_path_factory.mktemp(name))) for name in "abc"}


@pytest.fixture
def urls(daemons):
    return lambda names: {name: daemons[name].url for name in names}


def test_a_new_name_takes_its_share_and_moves_nothing_else():
    before, after = (Shards(dict.fromkeys(names, "qd://never-dialled")) for names in ("abc", "abcd"))
    moves = Counter((before.name_for(key), after.name_for(key)) for key in map(str, range(6000)))
    assert {new for old, new in moves if new != old} == {"d"}
    assert all(400 < moves[old, "d"] < 600 for old in "abc")


@pytest.mark.parametrize("kind", [Shards, AsyncShards])
@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "at least one"),
        (["qd://:hush@host"], "not as list"),
        ({1: "qd://:hush@host"}, "must be a str"),
        ({"qd://:hush@host": "a"}, "is a URL"),
        ({"a": None}, "'a' needs a URL"),
        ({"a": ""}, "'a' needs a URL"),
        ({"a": "qd://host", "b": "qd://:hush@host:99999"}, "shard 'b'"),
    ],
)
def test_a_mistake_is_named_without_the_token(kind, given, said):
    with pytest.raises((TypeError, ValueError), match=said) as refusal:
        kind(given)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("key", [7, b"7", None])
def test_only_text_is_a_key(key):
    with pytest.raises(TypeError, match="must be a str"):
        Shards({"a": "qd://never-dialled"}).name_for(key)


def test_a_shard_that_is_down_fails_only_its_own_keys(daemons):
    with Proxy(daemons["b"].port) as down:
        down.refusing = True
        away = f"127.0.0.1:{down.port}"
        given = {"a": f"qd://{away},127.0.0.1:{daemons['a'].port}", "b": f"qd://:hush@{away}"}
        with Shards(given, retry_for=0) as shards:
            assert down.accepted == 0
            with pytest.raises(Unreachable) as failure:
                shards.client_for(OF_B).put("down", "x")
            shards.client_for(OF_A).put("down", "x")
            assert "hush" not in f"{failure.value} {shards} {shards.clients}"
    for client in shards.clients.values():
        with pytest.raises(ClientClosed):
            client.ping()


def test_async_shards_reach_the_same_logs(urls):
    async def put():
        async with AsyncShards(urls("ab")) as shards:
            await asyncio.gather(*(shards.client_for(key).put("async", key) for key in (OF_A, OF_B)))
        with pytest.raises(ClientClosed):
            await shards.client_for(OF_A).ping()

    asyncio.run(put())
    with Shards(urls("ab")) as shards:
        assert [client.pop("async").body for client in shards.clients.values()] == [OF_A, OF_B]


@pytest.mark.parametrize(("code", "queue"), [(PUTTING, "orders"), (TYPED_TASK, "bills")], ids=["put", "task"])
def test_the_examples_reach_the_log_of_their_key(urls, code, queue):
    for name, url in urls("ab").items():
        code = code.replace(f"qd://{name}1,{name}2", url)
    exec(code, {"__name__": __name__})
    with Shards(urls("ab")) as shards:
        assert [client.stats(queue)["put_total"] for client in shards.clients.values()] == [0, 1]


class Traffic:
    """Numbered messages in groups, and the order in which they were handled."""

    def __init__(self, queue):
        self.queue, self.rounds, self.handled = queue, 0, defaultdict(list)

    def put(self, shards, rounds=1):
        for _ in range(rounds):
            for group in GROUPS:
                shards.client_for(group).put(self.queue, str(self.rounds), group=group)
            self.rounds += 1

    def work(self, shards):
        """One message of each group from each log. Returns whether there was any."""
        batches = [client.take_many(self.queue, len(GROUPS)) for client in shards.clients.values()]
        for batch in filter(None, batches):
            for message in batch:
                self.handled[message.group].append(int(message.body))
            batch.ack()
        return any(batches)

    def finishes_in_order(self, shards):
        while self.work(shards):
            pass
        return self.handled == {group: list(range(self.rounds)) for group in GROUPS}


@pytest.mark.parametrize(
    ("before", "after", "gaining", "in_order"),
    [("ab", "abc", "c", True), ("abc", "ab", "ab", True), ("ab", "abc", "", False)],
    ids=["adding", "removing", "without the pause"],
)
def test_changing_the_names_keeps_each_group_in_order(urls, before, after, gaining, in_order):
    exec(HAS_STRAYS, page := {})
    traffic = Traffic(queue := f"{before}-{after}-{gaining}")
    with Shards(urls(before)) as old, Shards(urls(after)) as new, Shards(urls("abc")) as every:
        traffic.put(old, 3)
        for url in urls(gaining).values():
            Qd(url)("pause", queue)
        traffic.put(old)
        losing = {name: client for name, client in old.clients.items() if name not in gaining}
        while any(page["has_strays"](client, [name], new, queue) for name, client in losing.items()):
            traffic.put(new)
            assert traffic.work(every)
            assert traffic.rounds < 20
        for url in urls(gaining).values():
            Qd(url)("resume", queue)
        traffic.put(new)
        assert traffic.finishes_in_order(new) == in_order


def test_a_name_moves_to_another_daemon_with_its_backlog(urls):
    traffic, url = Traffic("retired"), urls("abc")
    with Shards(url) as old, Shards(url | {"c": url["a"]}) as new:
        traffic.put(old, 3)
        traffic.work(old)
        failing = old.clients["c"].take("retired")
        failing.nack(delay=3600)

        def left_after_forwarding():
            Qd(url["c"])("forward", "retired", "--to", url["a"], "--burst")
            [row] = Qd(url["c"]).json("ls", "retired")
            return row["ready"] + row["delayed"] + row["pending"] + row["leased"]

        assert left_after_forwarding() == 2
        old.clients["c"].reschedule("retired", failing.id, delay=0)
        assert left_after_forwarding() == 0
        traffic.put(new, 2)
        assert traffic.finishes_in_order(new)
