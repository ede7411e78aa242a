import pytest

from tests.support.wire import Wire

BINARY_FORMS = [({"body_base64": "/wA="}, b"\xff\0"), ({"body": "é", "binary": True}, "é".encode())]


def bodies(served, queue):
    with Wire(served.port) as wire:
        return [it["body"] for it in wire.call("peek", queue=queue, max=10)["messages"]]


@pytest.mark.parametrize(("form", "body"), BINARY_FORMS)
def test_a_schedule_keeps_a_binary_body_and_lists_it_as_it_was_sent(served, http, form, body):
    assert len(http.call("schedule", queue="q", name="n", cron="@yearly", **form)["upcoming"]) == 5
    [listed] = http.call("schedules")["schedules"]
    assert listed.items() >= form.items()
    http.call("trigger", queue="q", name="n")
    assert bodies(served, "q") == [body]


@pytest.mark.parametrize(("form", "body"), BINARY_FORMS)
def test_a_binary_body_is_published_alone_in_a_list_and_within_atomic(served, http, form, body):
    http.call("subscribe", queue="q", topic="#")
    http.call("publish", topic="t", **form)
    http.call("publish", topic="t", messages=[form])
    http.call(
        "atomic", ops=[["publish", {"topic": "t", **form}], ["publish", {"topic": "t", "messages": [form]}]]
    )
    assert bodies(served, "q") == [body] * 4


def test_a_queue_named_like_a_mark_stays_a_name_in_the_result(http):
    for queue in "binary", "body_base64":
        http.call("subscribe", queue=queue, topic="t")
    assert list(http.call("publish", topic="t", bodies_base64=["/w=="])["queues"]) == [
        "binary",
        "body_base64",
    ]


@pytest.mark.parametrize(("op", "field"), [("schedules", "name"), ("subscriptions", "topic")])
def test_a_cursor_passes_through_json(http, op, field):
    for name in "aéz":
        http.call("schedule", queue="q", name=name, cron="@yearly", body="")
        http.call("subscribe", queue="q", topic=name)
    names, page = [], {"cursor": None}
    while not names or page["cursor"] is not None:
        page = http.call(op, max=1, cursor=page["cursor"])
        names += (it[field] for it in page[op])
    assert names == ["a", "z", "é"]


@pytest.mark.parametrize(
    ("op", "args"), [("publish", {"topic": "t", "body": "x"}), ("trigger", {"queue": "q", "name": "n"})]
)
def test_a_repeat_with_once_is_stored_once(served, http, op, args):
    http.call("subscribe", queue="q", topic="t")
    http.call("schedule", queue="q", name="n", cron="@yearly", body="x")
    once = [f"client of {op}", 1, 1]
    assert http.call(op, **args, once=once) == http.call(op, **args, once=once)
    assert bodies(served, "q") == ["x"]


def test_the_short_route_publishes_with_options_and_says_where_to(http):
    for queue in "open", "full":
        http.call("subscribe", queue=queue, topic="a/é.*", when_full="skip")
    http.call("configure", queue="full", settings={"max_bytes": 1})
    path = "/publish/a/%C3%A9.paid?key=k&priority=3"
    first, again = (http.post(path, '{"payload": {"n": 1.10}}').json for _ in range(2))
    [message] = http.call("peek", queue="open", max=9)["messages"]
    assert first == again == {"queues": {"open": [message["id"]]}, "skipped": ["full"]}
    assert (message["body"], message["topic"], message["priority"]) == ('{"n": 1.10}', "a/é.paid", 3)


def test_a_topic_without_a_subscriber_is_404_unless_that_is_allowed(http):
    assert http.post("/publish/t", '{"payload": "x"}').status == 404
    assert http.post("/publish/t?must=false", '{"payload": "x"}').json == {"queues": {}, "skipped": []}


def test_the_short_route_triggers_whatever_a_webhook_sends(http):
    http.call("schedule", queue="a/b", name="7 é", cron="@yearly", body="its own")
    answer = http.post("/trigger/a/b?name=7+%C3%A9", b"\xff not JSON")
    [message] = http.call("peek", queue="a/b")["messages"]
    assert (answer.body, answer.headers["Qd-Id"], message["body"]) == (b"OK", str(message["id"]), "its own")


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("POST", "/publish/t?must=no", 400, "`must` must be true or false"),
        ("POST", "/publish/t?origin=1", 400, "origin"),
        ("POST", "/publish/", 400, "topic"),
        ("GET", "/publish/t", 405, "POST"),
        ("POST", "/trigger/q", 400, "name"),
        ("POST", "/trigger/q?name=other", 404, "other"),
        ("GET", "/trigger/q?name=n", 405, "POST"),
    ],
)
def test_a_refusal_names_its_cause_and_stores_nothing(http, method, path, status, cause):
    http.call("subscribe", queue="q", topic="#")
    http.call("schedule", queue="q", name="n", cron="@yearly", body="")
    answer = http.request(method, path, b'{"payload": "x"}')
    assert (answer.status, cause in answer.message) == (status, True), answer.message
    assert http.call("stats")["ready"] == 0
