import pytest

from qd.testing import Daemon
from tests.support.guarded import Guarded
from tests.support.wire import Wire
from tests.web.http import WITH_HTTP, answer_of, http_of
from tests.web.test_metrics import scrape

PAYLOAD = '{"payload": "x"}'


@pytest.fixture
def flow(request):
    """A name of its own for each test, since a flow outlives its queues."""
    return f"flow-{abs(hash(request.node.name))}"


def enqueue(http, path):
    answer = http.post(f"/enqueue/{path}", PAYLOAD)
    assert answer.status == 200, answer.body
    return int(answer.headers["Qd-Id"])


def test_a_graph_runs_through_the_short_routes(http, flow):
    parts = [enqueue(http, f"parts?flow={flow}") for _ in range(2)]
    total = enqueue(http, f"total?flow={flow}&after={parts[1]},{parts[0]}")
    assert http.get(f"/?name=tidy&message=x&flow={flow}&after=flow&needs=end").body == b"OK"
    unfinished = http.get(f"/result/total?id={total}")
    assert (unfinished.status, unfinished.headers["Qd-State"]) == (202, "waiting")
    listed = http.get(f"/flow/{flow}?state=waiting&max=9").json["messages"]
    assert [(it["after"], it["needs"]) for it in listed] == [(parts[::-1], "success"), ("flow", "end")]
    assert [it["id"] for it in http.call("peek", queue="total", state="waiting")["messages"]] == [total]

    for result in b"\xff\0", b"text":
        http.post(f"/ack/{http.call('take', queue='parts')['lease']}", result)
    first = http.get(f"/inputs/total?id={total}&max=1").json
    second = http.get(f"/inputs/total?id={total}&cursor={first['cursor']}").json
    assert (first["messages"][0]["result"], second["messages"][0]["result_base64"]) == ("text", "/wA=")
    assert http.call("flow", name=flow, max=1)["messages"][0]["result_base64"] == "/wA="
    assert http.get(f"/result/parts?id={parts[0]}").body == b"\xff\0"

    waiting = http.begin("GET", f"/flow/{flow}?wait_ms=20000")
    assert [http.get(f"/dequeue/{queue}?wait_ms=20000").body for queue in ("total", "tidy")] == [b"x"] * 2
    assert answer_of(waiting).json["status"] == "done"


def test_flows_are_listed_and_cancelled_by_any_name(http):
    for name in "7/%C3%A9", "7/z":
        enqueue(http, f"q?flow={name}")
    assert [it["name"] for it in http.get("/flows?prefix=7&after=7/z&max=5").json["flows"]] == ["7/é"]
    http.call("take", queue="q")
    assert http.post("/cancel_flow/7/%C3%A9", "").json == {"count": 0}
    assert http.post("/cancel_flow/7/%C3%A9?force=true", "").json == {"count": 1}
    assert [it["name"] for it in http.get("/flows?prefix=7&status=running").json["flows"]] == ["7/z"]
    refused = http.post("/enqueue/q?flow=7/%C3%A9", PAYLOAD)
    assert (refused.status, refused.json["error"]["code"]) == (409, "flow_cancelled")


def test_an_ended_member_keeps_a_binary_result(served, http, flow):
    member = {"body": "", "ended": {"outcome": "acked", "result_base64": "/wA="}}
    http.call("put", queue="q", flow=flow, **member)
    http.call("atomic", ops=[["put", {"queue": "q", "flow": flow, **member}]])
    with Wire(served.port) as wire:
        assert [it["result"] for it in wire.call("flow", name=flow, max=9)["messages"]] == [b"\xff\0"] * 2


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("POST", "/enqueue/q?flow=FLOW&after=", 400, "`after` must be"),
        ("POST", "/enqueue/q?flow=FLOW&after=1,,2", 400, "`after` must be"),
        ("POST", "/enqueue/q?flow=FLOW&after=999999999", 404, "999999999"),
        ("POST", "/enqueue/q?flow=FLOW&after=flow&needs=all", 400, "needs"),
        ("POST", "/enqueue/q?after=flow", 400, "flow"),
        ("POST", "/publish/t?flow=FLOW", 400, "flow"),
        ("POST", "/cancel_flow/FLOW", 400, "no body"),
        ("GET", "/cancel_flow/FLOW", 405, "POST"),
        ("GET", "/?name=q&flow=FLOW", 400, "`message` is required"),
        ("GET", "/flow/absent", 404, "absent"),
        ("GET", "/inputs/q", 400, "id"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(http, flow, method, path, status, cause):
    enqueue(http, f"q?flow={flow}")
    answer = http.request(method, path.replace("FLOW", flow), PAYLOAD)
    assert (answer.status, cause in answer.message) == (status, True), answer.message
    counts = http.call("stats")
    assert (counts["ready"], counts["pending"]) == (1, 0)


def test_the_short_routes_need_their_rights_on_every_queue_of_the_flow(tmp_path):
    with Guarded(tmp_path) as guarded, guarded.http("root") as root:
        reader, producer = (root.as_(guarded.secrets[name]) for name in ("results", "produce"))
        mine, shared = (enqueue(root, f"mine.q?flow={name}") for name in ("mine", "shared"))
        enqueue(root, "theirs?flow=shared")
        paths = "/flow/mine", f"/inputs/mine.q?id={mine}", "/flow/shared", f"/inputs/mine.q?id={shared}"
        assert [reader.get(path).status for path in paths] == [200, 200, 403, 403]
        assert [it["name"] for it in reader.get("/flows").json["flows"]] == ["mine"]
        assert (producer.get("/flow/mine").status, reader.post("/cancel_flow/mine", "").status) == (403, 403)
        assert [producer.post(f"/cancel_flow/{name}", "").status for name in ("mine", "shared")] == [200, 403]
        assert b"qd_flows" not in reader.get("/metrics").body


def test_metrics_count_flows_and_tell_waiting_messages_from_waiting_consumers(tmp_path):
    with Daemon(tmp_path, *WITH_HTTP) as daemon:
        http = http_of(daemon)
        for name in "abcdef":
            enqueue(http, f"q?flow={name}")
        http.call("put", queue="last", bodies=["x"] * 4, flow="a", after="flow")
        http.call("nack", lease=http.call("take", queue="q")["lease"], all=True, dead=True)
        http.call("pop", queue="q")
        http.call("cancel_flow", name="c")
        found = scrape(http)
    assert [found["qd_flows", status] for status in ("running", "failed", "ended")] == [3, 1, 2]
    assert (found["qd_messages", "last", "waiting"], found["qd_waiting_consumers", "last"]) == (4, 0)
