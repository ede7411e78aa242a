"""What became of a message: results, progress and failures, and what `requeue` leaves of them."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from qd_client import BadRequest, Client, Failure, LeaseLost, NotFound, ResultLost, TooLarge
from tests.languages.peer import Peer


def test_get_tells_why_a_job_took_three_tries(connect, daemon, queue):
    client, began = connect(daemon.url, name="mailer"), datetime.now(UTC) - timedelta(seconds=1)
    client.put(queue, "welcome", key="ada", keep=timedelta(hours=1), backoff=0)
    client.take(queue).nack(ConnectionError("refused"))
    client.take(queue).nack()
    client.take(queue).ack("sent")

    story = client.get(queue, key="ada")
    assert (story.state, story.outcome, story.result, story.attempt) == ("done", "acked", "sent", 3)
    assert (story.body, story.keep) == ("welcome", timedelta(hours=1))
    first, second = story.failures
    assert first == Failure(1, first.at, "mailer", "ConnectionError: refused")
    assert second == Failure(2, second.at, "mailer", None)
    assert began <= first.at <= second.at <= story.taken_at <= story.ended_at


def test_a_message_that_is_not_kept_has_no_history(client, queue):
    job = client.put(queue, "x")
    message, info = client.take(queue), client.get(queue, job)
    assert {info.keep, info.outcome, info.result, info.progress, info.taken_at, info.ended_at} == {None}
    assert info.failures == []
    message.ack("dropped")
    with pytest.raises(NotFound):
        client.get(queue, job)


@pytest.mark.parametrize("result", [b"\x00\xff", b"", "é", "", None])
def test_a_result_returns_as_it_was_given(client, queue, result):
    job = client.put(queue, "x", keep=60)
    client.take(queue).ack(result)
    assert client.get(queue, job, wait=30).result == result


@pytest.mark.parametrize("value", [{"width": 64}, None])
def test_a_json_result_is_stored_as_text(client, queue, value):
    job = client.put(queue, "x", keep=60)
    client.take(queue).ack(json=value)
    assert json.loads(client.get(queue, job).result) == value


def test_a_bad_result_leaves_the_message_open(client, queue):
    job = client.put(queue, "x", keep=60)
    with client.take(queue) as message:
        for error, text, arguments in [
            (TypeError, "json=", {"result": {"width": 64}}),
            (TypeError, "either", {"result": "x", "json": 1}),
            (TypeError, "serializable", {"json": object()}),
            (BadRequest, "result", {"result": 5}),
            (TooLarge, "result", {"result": bytes(client.hello()["limits"]["body"] + 1)}),
        ]:
            with pytest.raises(error, match=text):
                message.ack(**arguments)
    assert client.get(queue, job).outcome == "acked"


def test_a_damaged_result_does_not_pass_for_none(qd_daemon, connect):
    client, result = connect(qd_daemon.url), b"a result that will rot"
    job = client.put("q", "x", keep=60)
    client.take("q").ack(result)
    client.compact()
    qd_daemon.stop()
    for path in qd_daemon.data.iterdir():
        if result in (content := path.read_bytes()):
            path.write_bytes(content.replace(result, result.upper()))
    qd_daemon.start()
    done = client.get("q", job)
    assert done.outcome == "acked"
    with pytest.raises(ResultLost, match="damaged"):
        assert done.result


def test_progress_is_read_while_the_job_runs_and_needs_its_lease(client, queue):
    first, second = client.put_many(queue, ["a", "b"])
    batch = client.take_many(queue, 2)
    batch[1].report("3 of 7")
    assert [client.get(queue, job).progress for job in (first, second)] == [None, "3 of 7"]
    with pytest.raises(TooLarge):
        batch[1].report("x" * 1025)
    batch.release()
    with pytest.raises(LeaseLost):
        batch[1].report("4 of 7")


def test_a_report_and_a_result_whose_replies_are_dropped_succeed(connect, proxy, client, queue):
    job = client.put(queue, "x", keep=60)
    message = connect(proxy.url).take(queue)
    proxy.drop_reply(to=b"progress")
    message.report("half")
    proxy.drop_reply(to=b"result")
    message.ack("whole")
    done = client.get(queue, job)
    assert (proxy.dropped_replies, done.progress, done.result) == (2, "half", "whole")


def test_done_messages_are_listed_and_purged_by_name(client, queue):
    assert client.configure(queue, keep=60)["keep_ms"] == 60_000
    first = client.put(queue, "1", key="k")
    client.pop(queue)
    other = client.put(queue, "2")
    client.cancel(queue, other)
    second = client.put(queue, "3", key="k")

    assert [it.outcome for it in client.peek(queue, 9, state="done")] == ["cancelled", "acked"]
    assert [it.id for it in client.scan(queue, key="k")] == [second]
    assert [it.id for it in client.scan(queue, state="done", key="k")] == [first]
    too_late = client.cancel(queue, first)
    assert (bool(too_late), too_late.state, too_late.undone) == (False, "done", False)
    assert (client.purge(queue, "all"), client.purge(queue, "done")) == (1, 2)


def test_an_atomic_group_gives_results_and_snoozes(client, queue):
    ids = client.put_many(queue, ["bytes", "json", "later"], keep=60)
    batch = client.take_many(queue, 3)
    with pytest.raises(BadRequest), client.atomic() as group:
        group.ack(batch, "one result for three")
    with client.atomic() as group:
        group.ack(batch[0], b"raw")
        group.ack(batch[1], json=[1])
        group.release(batch[2], delay=600)
    stories = [client.get(queue, job) for job in ids]
    assert [(it.state, it.result) for it in stories] == [("done", b"raw"), ("done", "[1]"), ("delayed", None)]


@pytest.mark.parametrize("key", [None, "k"])
def test_requeue_copies_the_options_and_claims_no_success(client, queue, key):
    job = client.put(queue, "x", key=key, keep=60, max_attempts=0, backoff=2, backoff_max=3)
    copy = client.take(queue).requeue(delay=600)
    fields = client.call("get", queue=queue, id=copy)["message"]
    options = [
        fields.get(name) for name in ("key", "keep_ms", "max_attempts", "backoff_ms", "backoff_max_ms")
    ]
    assert options == [key, 60_000, 0, 2000, 3000]
    assert (client.get(queue, job).outcome, client.get(queue, copy).state) == ("cancelled", "delayed")


def test_requeue_does_not_keep_what_was_exempt_from_the_queues_keep(client, queue):
    client.configure(queue, keep=60)
    client.put(queue, "secret", keep=0)
    assert client.get(queue, client.take(queue).requeue()).keep is None


def test_a_take_by_call_has_the_daemons_fields_and_the_log_id(client, queue):
    client.put(queue, "x")
    assert client.call("take", queue=queue).keys() == {"queue", "lease", "lease_ms", "messages", "log_id"}


def test_requeue_yields_to_a_follow_up(client, queue):
    job = client.put(queue, "old", key="k", keep=60)
    with client.take(queue) as running:
        follow_up = client.put(queue, "new", key="k", replace=True)
        assert running.requeue() == follow_up
    assert [(it.id, it.body) for it in client.peek(queue, 9)] == [(follow_up, "new")]
    assert client.get(queue, job).outcome == "replaced"


def test_requeue_asks_nothing_new_of_a_daemon_without_history():
    answers = {
        "take": {"messages": [{"id": 1, "body": "x", "attempt": 1}], "lease": 1, "queue": "q"},
        "atomic": {"results": [{"count": 1}, {"ids": [2]}]},
    }
    with Peer(lambda op, args: answers.get(op, {})) as peer, Client(peer.address) as client:
        assert client.take("q").requeue() == 2
    assert peer.seen("atomic")[0]["ops"][1] == ["put", {"queue": "q", "body": "x"}]
