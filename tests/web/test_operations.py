"""POST /v1/OP."""

import base64
import json
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qd.ops.table import operations
from qd.settings.config import MIB, Limits
from qd.testing import Daemon
from qd_client import Client
from tests.support.environment import eventually
from tests.support.wire import Wire
from tests.web.http import WITH_HTTP, answer_of, http_of


def test_message_goes_from_http_to_tcp_and_its_lease_back(served, http):
    ids = http.call("put", queue="q", body="é\0", headers={"a": "b"})["ids"]
    with Wire(served.port) as wire:
        taken = wire.call("take", queue="q")
    assert [(it["id"], it["body"], it["headers"]) for it in taken["messages"]] == [(*ids, "é\0", {"a": "b"})]
    assert http.call("ack", lease=taken["lease"], all=True) == {"count": 1}


@pytest.mark.parametrize(
    ("form", "body"),
    [
        ({"body": "text"}, "text"),
        ({"body": "é", "binary": True}, "é".encode()),
        ({"body_base64": "/wA="}, b"\xff\0"),
    ],
)
def test_body_keeps_its_type_and_comes_back_in_the_form_it_was_sent(served, http, form, body):
    (id_,) = http.call("put", queue="q", **form)["ids"]
    http.call("insert", queue="q", offset=0, **form)
    http.call("atomic", ops=[["put", {"queue": "q", **form}]])
    with Wire(served.port) as wire:
        assert [it["body"] for it in wire.call("peek", queue="q", max=9)["messages"]] == [body] * 3
    for shown in http.call("get", queue="q", id=id_)["message"], *http.call("pop", queue="q")["messages"]:
        assert {key: shown[key] for key in shown if key.startswith("b")} == form


def test_many_binary_bodies(http):
    http.call("put", queue="q", bodies_base64=["/w==", "/g=="])
    assert [it["body_base64"] for it in http.call("pop", queue="q", max=2)["messages"]] == ["/w==", "/g=="]


def test_largest_body_fits_as_base64_and_commas_in_text_are_no_values(http):
    encoded = base64.b64encode(b"\xff" * MIB).decode()
    http.call("put", queue="q", body_base64=encoded)
    http.call("put", queue="q", body='\\",[' * (MIB // 4))
    first, second = http.call("pop", queue="q", max=2)["messages"]
    assert (first["body_base64"], second["body"]) == (encoded, '\\",[' * (MIB // 4))


def test_repeat_with_once_is_stored_once(http):
    first, again = (http.call("put", queue="q", body="x", once=["http-client", 1, 1]) for _ in range(2))
    assert first == again
    assert http.call("stats", queue="q")["ready"] == 1


PUT = '{"queue": "q", "body": "x", %s}'
BAD = {
    "not JSON": ("put", "queue=q", 400, "not JSON"),
    "not an object": ("put", "[1]", 400, "object"),
    "not UTF-8": ("put", b'{"queue": "q", "body": "\xff"}', 400, "UTF-8"),
    "surrogate in body": ("put", r'{"queue": "q", "body": "\ud800"}', 400, "Unicode"),
    "surrogate in queue": ("put", r'{"queue": "\udfff", "body": ""}', 400, "Unicode"),
    "surrogate in key": ("put", PUT % r'"\ud800": 1', 400, "Unicode"),
    "surrogate twice": ("put", PUT % r'"\ud800": 1, "\ud800": 1', 400, "twice"),
    "65 bits": ("put", PUT % f'"delay_ms": {2**64}', 400, "64 bits"),
    "5,000 digits": ("put", PUT % f'"delay_ms": {"9" * 5000}', 400, "digits"),
    "NaN": ("put", PUT % '"delay_ms": NaN', 400, "NaN"),
    "overflowing float": ("put", PUT % '"delay_ms": 1e999', 400, "delay_ms"),
    "deep": ("put", PUT % f'"headers": {"[" * 700}{"]" * 700}', 400, "map|deeply"),
    "deeper": ("put", "[" * 100_000, 400, "deeply"),
    "many values": ("put", "[" + "[]," * 600_000, 413, "values"),
    "long list": ("put", json.dumps({"queue": "q", "bodies": [""] * 40_000}), 413, "items"),
    "large body": ("put", json.dumps({"queue": "q", "body": "x" * (MIB + 1)}), 413, "limit"),
    "key twice": ("put", PUT % '"body": "y"', 400, "twice"),
    "typo": ("put", PUT % '"delay": 5', 400, "delay_ms"),
    "object as body": ("put", '{"queue": "q", "body": {}}', 400, "body"),
    "two forms": ("put", PUT % '"body_base64": "eA=="', 400, "not both"),
    "bad base64": ("put", '{"queue": "q", "body_base64": "é!"}', 400, "base64"),
    "binary as text": ("put", PUT % '"binary": "yes"', 400, "binary"),
    "query": ("put?delay_ms=5", PUT % '"priority": 1', 400, "delay_ms"),
    "unknown op": ("putt", "", 404, "`put`"),
    "abort": ("abort", '{"tag": 1}', 400, "connection"),
    "expire_on_close": ("take", '{"queue": "q", "expire_on_close": true}', 400, "connection"),
    "gone": ("get", '{"queue": "q", "id": 1}', 404, "gone"),
    "lease": ("ack", '{"lease": 999999999, "all": true}', 409, "lease"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_request_is_named_and_changes_nothing(http, case):
    op, body, status, causes = BAD[case]
    answer = http.post(f"/v1/{op}", body)
    assert answer.status == status
    assert any(cause in answer.message for cause in causes.split("|")), answer.message
    assert http.call("queues") == {"queues": []}


def test_error_inside_atomic_has_its_index(http):
    ops = [["put", {"queue": "q", "body": ""}], ["put", {"queue": "q", "body_base64": "!"}]]
    assert http.post("/v1/atomic", json.dumps({"ops": ops})).json["error"]["index"] == 1


def test_full_queue_is_429(http):
    http.call("configure", queue="q", settings={"max_messages": 1})
    assert [http.post("/enqueue/q", '{"payload": ""}').status for _ in range(2)] == [200, 429]


TABLE = operations(Limits())
NAMES = sorted({name for row in TABLE.values() for name in row.checks} - {"wait_ms"})
KEYS = st.sampled_from([*NAMES, "once", "binary", "body_base64", "bodies_base64"])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["q", "put", "ready", ""])
    | st.text(st.characters(), max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(sorted(TABLE.keys() - {"compact"})), st.data())
def test_no_json_gets_a_server_error(http, op, data):
    own = [name for name in TABLE[op].checks if name != "wait_ms"]
    keys = st.sampled_from([*own, "once", "binary", "bodies_base64"])
    args = data.draw(st.dictionaries(keys, VALUES, max_size=2))
    usual = {name: value for name, value in [("queue", "q"), ("body", "")] if name in TABLE[op].checks}
    assert http.post(f"/v1/{op}", json.dumps(usual | args)).status < 500


def test_oversized_request_is_refused_before_it_is_sent(http):
    head = b"POST /v1/put HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (4 * MIB + 1)
    assert b" 413 " in http.raw(head)


def test_chunked_request_is_bounded_too(http):
    assert http.post("/v1/put", iter([b'{"queue": "q",', b'"body": ""}'])).status == 200
    assert http.post("/v1/put", iter([b" " * MIB] * 5)).status == 413


def test_compressed_request_is_refused(http):
    assert "compressed" in http.post("/v1/ping", b"\x1f\x8b", {"Content-Encoding": "gzip"}).message


def wait_in_take(http):
    link = http.begin("POST", "/v1/take", '{"queue": "q", "wait_ms": 60000}')
    eventually(lambda: http.call("stats", queue="q")["waiting"])
    return link


def test_long_poll_gets_a_later_put(http):
    link = wait_in_take(http)
    http.call("put", queue="q", body="late")
    assert answer_of(link).json["messages"][0]["body"] == "late"


def test_client_that_leaves_a_long_poll_stops_waiting(http):
    wait_in_take(http).close()
    eventually(lambda: not http.call("stats", queue="q")["waiting"])
    http.call("put", queue="q", body="kept")
    assert http.call("take", queue="q")["messages"][0]["attempt"] == 1


def test_stop_answers_a_long_poll_empty_and_does_not_wait_for_it(tmp_path):
    with Daemon(tmp_path, *WITH_HTTP) as daemon:
        link, began = wait_in_take(http_of(daemon)), time.monotonic()
        assert daemon.stop() == 0
        assert time.monotonic() - began < 30
        assert answer_of(link).json == {"messages": []}


def test_connection_past_the_limit_is_told_so_and_tcp_is_unaffected(tmp_path):
    with Daemon(tmp_path, *WITH_HTTP, "--max-http-connections", "2") as daemon, Client(daemon.url) as client:
        http = http_of(daemon)
        polls = [http.begin("GET", "/dequeue/q?wait_ms=60000") for _ in range(2)]
        eventually(lambda: client.call("stats", queue="q")["waiting"] == 2)
        refused = http.get("/length/q")
        assert (refused.status, refused.json["error"]["code"]) == (503, "busy")
        client.call("put", queue="q", bodies=["a", "b"])
        assert sorted(answer_of(poll).body for poll in polls) == [b"a", b"b"]
        eventually(lambda: http.get("/length/q").status == 200)


def test_log_quotes_nothing_of_a_request_that_cannot_be_parsed(served, http):
    assert b" 400 " in http.raw(b"GET /?name=q&message=SECRET HTTP/1.1\r\nAuthorization : SECRET\0\r\n\r\n")
    assert b" 400 " in http.raw(b"GET /?name=q&message=SECRET" + b"x" * 40_000 + b" HTTP/1.1\r\n\r\n")
    chunked = b"POST /v1/put HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\nSECRET\r\n"
    assert b" 400 " in http.raw(chunked)
    http.get("/?name=q&message=SECRET")
    assert "SECRET" not in served.log
    assert "Traceback" not in served.log
