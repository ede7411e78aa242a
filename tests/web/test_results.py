"""Results, progress, debounce and the waiting `get`, by the generic route and the short ones."""

import json
import select
import socket

import pytest

from qd.testing import Daemon
from tests.support.environment import eventually
from tests.support.guarded import Guarded, outcome
from tests.support.wire import Wire
from tests.web.http import WITH_HTTP, answer_of, http_of

HOUR_MS = 3_600_000
BODIES = [{"body": "text"}, {"body": "é", "binary": True}, {"body_base64": "/wA="}]


def put_kept(http, queue="q", **options):
    return http.call("put", queue=queue, body="job", keep_ms=HOUR_MS, **options)["ids"][0]


def lease_of(http, queue="q"):
    return http.call("take", queue=queue)["lease"]


def wait_for_result(http, id_, queue="q", beside=None):
    """Return once the daemon has read the request, as it has after a few later ones from `beside`."""
    link = http.begin("GET", f"/result/{queue}?id={id_}&wait_ms=600000")
    for _ in range(3):
        (beside or http).call("ping")
    assert not select.select([link.sock], [], [], 0)[0]
    return link


def directly(http, op, **args):
    return http.call(op, **args)


def in_atomic(http, op, **args):
    return http.call("atomic", ops=[[op, args]])["results"][0]


@pytest.mark.parametrize("send", [directly, in_atomic])
def test_each_of_messages_keeps_the_type_of_its_body(served, http, send):
    assert len(send(http, "put", queue="q", messages=BODIES)["ids"]) == 3
    with Wire(served.port) as wire:
        bodies = [it["body"] for it in wire.call("peek", queue="q", max=9)["messages"]]
    assert bodies == ["text", "é".encode(), b"\xff\0"]


def test_a_bad_body_among_messages_has_the_index_of_its_message_or_step(http):
    put = {"queue": "q", "messages": [*BODIES, {"body_base64": "!"}]}
    assert http.post("/v1/put", json.dumps(put)).json["error"]["index"] == 3
    assert http.post("/v1/atomic", json.dumps({"ops": [["put", put]]})).json["error"]["index"] == 0
    assert http.call("queues") == {"queues": []}


@pytest.mark.parametrize("send", [directly, in_atomic])
@pytest.mark.parametrize(
    "form", [{"result": "text"}, {"result": "é", "result_binary": True}, {"result_base64": "/wA="}]
)
def test_a_result_comes_back_in_the_form_it_was_sent(http, send, form):
    id_ = put_kept(http)
    send(http, "ack", lease=lease_of(http), all=True, **form)
    shown = [
        http.get(f"/message/q?id={id_}").json["message"],
        *http.call("peek", queue="q", state="done")["messages"],
        *http.call("scan", queue="q", state="done", bodies=True)["messages"],
    ]
    assert [{key: it[key] for key in it if key.startswith("result")} for it in shown] == [form] * 3


def test_short_puts_take_options_and_tell_of_duplicates_and_replacements(http):
    first = http.post("/enqueue/q?key=a+b&priority=7&keep_ms=60000&max_attempts=2", '{"payload": "old"}')
    again = http.get("/?name=q&message=same&key=a+b")
    newer = http.get("/?name=q&message=new&key=a+b&replace=true&delay_ms=60000&max_delay_ms=90000")
    id_ = first.headers["Qd-Id"]
    assert (again.headers["Qd-Id"], again.headers["Qd-Duplicate"], newer.headers["Qd-Replaced"]) == (
        id_,
        "true",
        id_,
    )
    expected = {"body": "old", "priority": 7, "keep_ms": 60_000, "outcome": "replaced"}
    assert http.get(f"/message/q?id={id_}").json["message"].items() >= expected.items()
    assert http.get("/message/q?key=a+b").json["state"] == "delayed"


@pytest.mark.parametrize(
    ("result", "kind"),
    [(b"<p>ok", "text/plain"), (b"\xff\0", "application/octet-stream"), (b"", "text/plain")],
)
def test_a_wait_outlasts_progress_and_gets_the_bare_result(http, result, kind):
    id_ = put_kept(http)
    link, lease = wait_for_result(http, id_), lease_of(http)
    assert http.post(f"/progress/{lease}?id={id_}", "50 %").body == b"OK"
    assert http.get(f"/message/q?id={id_}&wait_ms=1").json["message"]["progress"] == "50 %"
    assert http.post(f"/ack/{lease}?id={id_}", result).body == b"OK"
    answer = answer_of(link)
    assert (answer.status, answer.body, answer.headers.get_content_type()) == (200, result, kind)
    assert http.post(f"/ack/{lease}", result).status == 409


def test_the_status_tells_a_result_from_every_other_case(http):
    def asked(id_):
        answer = http.get(f"/result/q?id={id_}")
        return answer.status, answer.headers["Qd-State"], answer.headers["Qd-Outcome"], answer.body

    id_ = put_kept(http)
    assert asked(id_) == (202, "ready", None, b"")
    http.call("nack", lease=lease_of(http), all=True, dead=True, error="broken")
    assert asked(id_) == (410, "dead", None, b"broken")
    http.call("cancel", queue="q", id=(id_ := put_kept(http)))
    assert asked(id_) == (410, "done", "cancelled", b"")
    id_ = put_kept(http)
    http.call("ack", lease=lease_of(http), all=True, result="result lost: no JSON form")
    assert asked(id_) == (410, "done", "acked", b"result lost: no JSON form")
    [id_] = http.call("put", queue="q", body="not kept")["ids"]
    assert "keep_ms" in http.get(f"/result/q?id={id_}").message
    assert asked(id_ + 1)[0] == 404


def test_a_half_closed_wait_is_answered_at_once(http):
    link = wait_for_result(http, put_kept(http))
    link.sock.shutdown(socket.SHUT_WR)
    assert answer_of(link).status == 202


def test_waits_count_against_the_connections_until_their_clients_leave(tmp_path):
    with Daemon(tmp_path, *WITH_HTTP, "--max-http-connections", "2") as daemon, Wire(daemon.port) as wire:
        http, id_ = http_of(daemon), put_kept(wire)
        gone, staying = (wait_for_result(http, id_, beside=wire) for _ in range(2))
        assert http.get("/length/q").status == 503
        gone.close()
        eventually(lambda: http.get("/length/q").status == 200)
        wire.call("ack", lease=lease_of(wire), all=True, result="ok")
        assert answer_of(staying).body == b"ok"
        assert "Traceback" not in daemon.log


def test_stop_answers_a_wait_with_the_state_and_does_not_wait_for_it(tmp_path):
    with Daemon(tmp_path, *WITH_HTTP) as daemon:
        link = wait_for_result(http := http_of(daemon), put_kept(http))
        assert daemon.stop() == 0
        answer = answer_of(link)
        assert (answer.status, answer.headers["Qd-State"]) == (202, "ready")


def test_results_reads_only_kept_messages_of_its_queues_until_it_is_revoked(tmp_path):
    with Guarded(tmp_path) as guarded, guarded.http("root") as root, guarded.http("results") as reader:
        kept, theirs = put_kept(root, "mine.q"), put_kept(root, "theirs")
        [plain] = root.call("put", queue="mine.q", body="secret")["ids"]
        assert reader.get(f"/message/mine.q?id={kept}").status == 200
        assert reader.as_(guarded.secrets["produce"]).get(f"/result/mine.q?id={kept}").status == 403
        assert reader.get(f"/result/theirs?id={theirs}").status == 403
        assert reader.get(f"/message/mine.q?id={plain}").status in (403, 404)
        assert outcome(reader, "peek", queue="mine.q") == "forbidden"

        link = wait_for_result(reader, kept, "mine.q")
        tables = guarded.file.read_text().split("\n\n")
        guarded.file.write_text("\n\n".join(table for table in tables if "[results]" not in table))
        guarded.reload()
        assert answer_of(link).status == 401
