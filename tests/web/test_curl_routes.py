"""The short routes, and what keeps other sites' pages from using them."""

import json
from urllib.parse import quote

import pytest

CHROME = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36"


@pytest.mark.parametrize(
    "kind", ["application/json", "application/x-www-form-urlencoded", "text/x; charset=?"]
)
def test_enqueue_length_and_dequeue_whatever_the_content_type(http, kind):
    put = http.post("/enqueue/q", '\ufeff{"payload": "é a&b=c"}\r\n', {"Content-Type": kind})
    assert (put.status, put.body, http.get("/length/q").body) == (200, b"OK", b"1")
    got = http.get("/dequeue/q")
    assert (got.body.decode(), got.headers["Qd-Id"]) == ("é a&b=c", put.headers["Qd-Id"])
    assert http.get("/length/q").body == b"0"


@pytest.mark.parametrize(
    "payload", ['{"a": {"b": [1.10, 1e999]}}', "0.12345678901234567890123", "false", "[]"]
)
def test_payload_that_is_no_string_comes_back_as_it_was_written(http, payload):
    http.post("/enqueue/q", f'{{ "payload" :\n{payload} }} ')
    assert http.get("/dequeue/q").body.decode() == payload


def test_empty_queue_is_200_with_no_body_and_differs_from_an_empty_message(http):
    assert http.get("/?name=q&message=").body == b"OK"
    answers = [http.get("/dequeue/q"), http.get("/dequeue/q"), http.get("/?name=q")]
    assert [(it.status, it.body) for it in answers] == [(200, b"")] * 3
    assert ["Qd-Id" in it.headers for it in answers] == [True, False, False]


@pytest.mark.parametrize(
    ("sent", "body"), [("a+b%2B%26%25%C3%A9", "a b+&%é".encode()), ("%FF%00", b"\xff\0")]
)
def test_put_and_pop_by_query(http, sent, body):
    assert http.get(f"/?name=q&message={sent}").body == b"OK"
    assert http.get("/?name=q").body == body


@pytest.mark.parametrize("name", ["a/b", "é 中", "100%", "%2F", "a+b", "{x}?#", ".."])
def test_queue_has_one_name_on_every_route(http, name):
    encoded = quote(name, safe="")
    http.post(f"/enqueue/{encoded}", '{"payload": "1"}')
    http.get(f"/?name={encoded}&message=2")
    assert [(row["name"], row["ready"]) for row in http.call("queues")["queues"]] == [(name, 2)]
    assert [http.get(f"/{route}/{encoded}").body for route in ("length", "dequeue")] == [b"2", b"1"]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "/enqueue/q", "", 400, "payload"),
        ("POST", "/enqueue/q", '{"payload": null}', 400, "payload"),
        ("POST", "/enqueue/q", "payload=x", 400, "not JSON"),
        ("POST", "/enqueue/q", '{"payload": "x", "delay": 5}', 400, "delay"),
        ("POST", "/enqueue/", '{"payload": "x"}', 400, "empty"),
        ("POST", "/enqueue/%FF", '{"payload": "x"}', 400, "Unicode"),
        ("POST", "/enqueue/a%00", '{"payload": "x"}', 400, "control"),
        ("GET", "/enqueue/q", None, 405, "POST"),
        ("GET", "/dequeue/q?wait_ms=soon", None, 400, "wait_ms"),
        ("GET", "/?name=q&mesage=x", None, 400, "`message`"),
        ("GET", "/?name=q&keep_ms=5", None, 400, "`message` is required"),
        ("GET", "/?name=q&message=x&key=k&replace=yes", None, 400, "true or false"),
        ("POST", "/enqueue/q?keep=5", '{"payload": "x"}', 400, "keep_ms"),
        ("POST", "/enqueue/q?keep_ms=1h", '{"payload": "x"}', 400, "milliseconds"),
        ("POST", "/enqueue/q?key=%FF", '{"payload": "x"}', 400, "Unicode"),
        ("POST", "/ack/first", "", 400, "lease"),
        ("POST", "/progress/1", "half", 400, "id"),
        ("GET", "/ack/1", None, 405, "POST"),
        ("GET", "/result/q", None, 400, "key"),
        ("GET", "/?name=q&name=r", None, 400, "twice"),
        ("GET", "/?message=x", None, 400, "name"),
        ("GET", "/?name=", None, 400, "empty"),
        ("GET", "/deque/q", None, 404, "/dequeue/"),
        ("GET", "/static/..%2Fserver.py", None, 404, "route"),
        ("HEAD", "/dequeue/q", None, 405, None),
        ("HEAD", "/?name=q", None, 405, None),
        ("HEAD", "/?name=q&message=x", None, 405, None),
    ],
)
def test_refusal_names_its_cause_and_neither_puts_nor_pops(http, method, path, body, status, cause):
    http.call("put", queue="q", body="only")
    answer = http.request(method, path, body)
    assert answer.status == status
    assert cause is None or cause in answer.message
    assert [(row["name"], row["ready"]) for row in http.call("queues")["queues"]] == [("q", 1)]


@pytest.mark.parametrize(("binary", "kind"), [(False, "text/plain"), (True, "application/octet-stream")])
def test_payload_is_never_html(http, binary, kind):
    http.call("put", queue="q", body="<!doctype html><script>alert(1)</script>", binary=binary)
    headers = http.get("/dequeue/q", {"Accept": "text/html"}).headers
    assert (headers.get_content_type(), headers["X-Content-Type-Options"]) == (kind, "nosniff")
    assert "sandbox" in headers["Content-Security-Policy"]
    assert headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": "http://qd.example:1"},
        {"Origin": "http://other.example", "X-Requested-With": "qd"},
        {"Origin": "http://[", "X-Requested-With": "qd"},
        {"Host": "[::1"},
        {"Host": "other.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.other.example"},
        {"Host": "127.0.0.1.other.example:80"},
        {"Host": ""},
    ],
    ids=json.dumps,
)
def test_other_site_reaches_nothing(http, headers):
    http.call("put", queue="q", body="only")
    answers = [http.get(path, headers) for path in ("/dequeue/q", "/?name=q", "/?name=q&message=x")]
    answers += [
        http.get(path, headers) for path in ("/length/q", "/metrics", "/result/q?id=1", "/message/q?id=1")
    ]
    answers += [http.post(path, "x", headers) for path in ("/ack/1", "/progress/1?id=1")]
    answers += [http.post("/enqueue/q", '{"payload": 1}', headers)]
    answers += [http.post("/v1/delete", '{"queue": "q"}', headers)]
    assert {answer.status for answer in answers} == {403}
    assert http.get("/length/q").body == b"1"


@pytest.mark.parametrize(
    "headers", [{"User-Agent": CHROME}, {"Sec-Fetch-Site": "none", "Sec-Purpose": "prefetch;prerender"}]
)
def test_get_that_a_browser_may_have_sent_unasked_changes_nothing(http, headers):
    http.call("put", queue="q", body="only")
    assert {http.get(path, headers).status for path in ("/dequeue/q", "/?name=q&message=x")} == {403}
    assert http.get("/length/q", headers).body == b"1"


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "LocalHost:7780"},
        {"Host": "[::1]:7780"},
        {"Host": "qd.example.", "Origin": "https://qd.example."},
        {"Origin": "http://qd.example:8080", "X-Requested-With": "qd"},
        {"Sec-Fetch-Site": "none", "User-Agent": CHROME},
        {"Sec-Fetch-Site": "same-origin", "User-Agent": CHROME},
    ],
)
def test_own_page_and_typed_address_are_served(http, headers):
    assert http.get("/?name=q&message=x", headers).body == b"OK"


def test_origin_that_differs_from_host_names_the_header_that_a_proxy_must_set(http):
    assert "proxy_set_header Host" in http.post("/v1/ping", "", {"Origin": "http://qd.example"}).message


def test_large_cookies_of_other_applications_do_no_harm(http):
    assert http.get("/length/q", {"Cookie": "session=" + "x" * 30_000}).body == b"0"


def test_health_answers_a_load_balancer_under_any_name(http):
    for path in "/health", "/leader":
        answer = http.get(path, {"Host": "backend"})
        assert (answer.status, answer.json) == (200, {"status": "ok", "disk_full": False})
