"""What the operations for diagnosis show to a token that has only some queues."""

from tests.protocol.helpers import HOUR
from tests.support.environment import eventually
from tests.support.guarded import outcome


def test_audit_shows_a_tokens_own_queues_and_the_daemon_only_to_an_admin_of_all(connect, root):
    for queue in "mine.a", "theirs":
        root.call("put", queue=queue, body="", flow=connect.__name__)
        root.call("redrive", queue=queue, all=True)
    root.call("cancel_flow", name=connect.__name__)
    root.call("backup")

    def seen_by(token):
        with connect(token) as link:
            return [(it["action"], it.get("queue")) for it in link.call("audit", max=1000)["events"]]

    everything, own = seen_by("admin-all"), seen_by("admin")
    assert everything[:3] == [("backup", None), ("cancel_flow", None), ("redrive", "theirs")]
    assert own[0] == ("redrive", "mine.a")
    assert own == [(action, queue) for action, queue in everything if queue and queue.startswith("mine.")]
    with connect("consume-all") as link:
        assert outcome(link, "audit") == outcome(link, "clients") == "forbidden"


def test_clients_shows_only_those_on_a_tokens_queues_and_only_those_queues(guarded, connect, root):
    def seen_by(token):
        with connect(token) as link:
            rows = link.call("clients")["clients"]
        return {
            it["name"]: (it["connections"], it["token_name"], [queue["queue"] for queue in it["queues"]])
            for it in rows
        }

    root.call("hello", version=1, name="idle")
    root.call("put", queue="theirs", body="")
    with (
        guarded.tcp("monitor") as namesake,
        guarded.tcp("consume-all") as worker,
        guarded.http("consume") as http,
    ):
        for link in namesake, worker:
            link.call("hello", version=1, name="worker")
        worker.call("take", queue="theirs")
        worker.send("take", queue=["mine.a", "theirs.b"], wait_ms=HOUR)
        poll = http.begin("GET", f"/dequeue/mine.b?wait_ms={HOUR}")
        eventually(lambda: root.call("stats")["waiting"] == 2)
        polling = {"consume at http 127.0.0.1": (1, "consume", ["mine.b"])}
        assert seen_by("admin") == polling | {"worker": (1, "consume-all", ["mine.a"])}
        everybody = seen_by("admin-all")
        assert everybody.items() >= (polling | {"idle": (1, "root", [])}).items()
        assert everybody["worker"][::2] == (2, ["mine.a", "theirs", "theirs.b"])
        poll.close()
    eventually(lambda: root.call("stats")["waiting"] == 0)
    eventually(lambda: seen_by("admin-all")["worker"] == (0, None, ["theirs"]))


def test_findings_activity_and_ranking_leave_out_the_queues_of_others(connect, root):
    def puts():
        with connect("monitor") as link:
            return sum(point["put"] for point in link.call("activity")["points"])

    before = puts()
    for queue in "mine.a", "theirs":
        root.call("put", queue=queue, body="")
        root.call("nack", lease=root.call("take", queue=queue)["lease"], all=True, dead=True)
    with connect("monitor") as link:
        found, ranked = link.call("attention"), link.call("ranking")
    assert [it["queue"] for it in found["findings"] if it["kind"] == "dead"] == ["mine.a"]
    assert found["counts"]["dead"] == ranked["total"] == puts() - before == 1
    assert [it["name"] for it in ranked["queues"]] == ["mine.a"]
