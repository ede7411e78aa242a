import msgpack
import pytest

from qd.testing import Daemon
from qd_client import Client
from qd_client._diagnosis import _add_up, _largest_first
from qd_client._greeting import Greeting

MOST = 4


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data"), f"--max-messages={MOST}") as daemon:
        yield daemon


@pytest.fixture
def other(daemon):
    with Client(daemon.url) as client:
        yield client


@pytest.fixture
def timed_out(other, queue):
    """Ids in the order of death, which is not that of the ids. Another letter died of something else."""
    for _ in range(2 * MOST + 2):
        other.put(queue, "x")
    refused, *messages = iter(lambda: other.take(queue), None)
    refused.nack("refused", dead=True)
    for message in reversed(messages):
        message.nack(f"order {message.id} timed out", dead=True)
    return [message.id for message in reversed(messages)]


def test_matches_are_redriven_once_though_they_die_again(client, other, queue, timed_out):
    scanned, again = [], []

    def fail_again(count):
        scanned.append(count)
        while message := other.take(queue):
            again.append(message.id)
            message.nack("order 0 timed out", dead=True)

    largest, rest = client.errors(queue)
    assert (largest["count"], largest["id"], rest["cause"]) == (len(timed_out), timed_out[-1], "refused")
    assert client.redrive_matching(queue, cause=largest["cause"], on_scanned=fail_again) == len(timed_out)
    assert sum(scanned) == len(timed_out) + 1 and again
    fail_again(0)
    assert again == timed_out


def test_matches_are_purged_and_a_missing_condition_takes_nothing(client, queue, timed_out):
    for nothing in {}, {"error_text": None}, {"error": ""}, {"headers": {}}:
        with pytest.raises(ValueError, match="needs a condition"):
            client.purge_matching(queue, "dead", **nothing)
        with pytest.raises(ValueError, match="needs a condition"):
            client.redrive_matching(queue, **nothing)
    with pytest.raises(TypeError, match="unknown option 'eror'"):
        client.redrive_matching(queue, eror="x")
    assert client.purge(queue, "dead", ids=[]) == client.purge_matching(queue, "dead", cause="") == 0
    assert client.purge(queue, "dead", ids=iter(timed_out[:1])) == 1
    assert [id_ for ids in client.search(queue, "dead", error_text="TIMED") for id_ in ids] == timed_out[1:]
    assert client.purge_matching(queue, "dead", error_text="TIMED") == len(timed_out) - 1
    assert client.attention(queue)["findings"] == [{"kind": "dead", "queue": queue, "dead": 1}]
    assert sum(point["dead"] for point in client.activity(queue)["points"]) == len(timed_out) + 1


def test_listings_go_on_past_one_page(client, connect, daemon, queue):
    names = [f"worker {number}" for number in range(MOST + 1)]
    for name in names:
        client.put(queue, "x")
        connect(daemon.url, name=name).take(queue)
    assert [it["name"] for it in client.clients(queue)] == names
    for attempts in range(1, 2 * MOST):
        client.configure(queue, max_attempts=attempts)
    events = client.audit(queue)
    assert [it["details"]["new"]["max_attempts"] for it in events] == list(range(2 * MOST - 1, 0, -1))
    assert client.audit(queue, max=MOST + 1) == events[: MOST + 1]


def test_pages_of_errors_are_added_up_by_cause():
    def row(cause, count, at):
        return {"cause": cause, "count": count, "first_at_ms": at, "last_at_ms": at + 1, "id": at}

    causes = {}
    for rows in [row("a", 3, 10), row("b", 2, 20)], [], [row("b", 2, 30)]:
        _add_up(causes, {"errors": rows})
    assert _largest_first(causes) == [row("b", 4, 30) | {"first_at_ms": 20}, row("a", 3, 10)]


def test_the_ids_of_a_search_fit_a_small_frame():
    greeting, asked = Greeting({"limits": {"frame": 40_000, "messages": 10_000}}), []
    greeting.frame(lambda request: asked.append(request[2]["max"]) or b"", 1, "search", {"max": 10_000})
    assert 39_000 > len(msgpack.packb([2**52] * asked[0])) > 30_000
