"""`export` and `import` of flows, against a daemon whose small limits split every one into many steps."""

import json
import random

import pytest

from qd.testing import Daemon

PAGE = 8
HOUR_MS = 3_600_000
COPY = ("--flow-suffix", "+")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data"), f"--max-messages={PAGE}") as daemon:
        yield daemon


def shape(qd, flow):
    """Each member by its body, with its inputs by theirs."""
    *members, _ = map(json.loads, qd("export", "--flow", flow).stdout.splitlines())
    body = {it["id"]: it["body"] for it in members}
    kept = ("queue", "outcome", "result", "result_base64", "needs", "headers", "key", "priority")
    return {
        it["body"]: {name: it.get(name) for name in kept}
        | {
            "state": it["state"].replace("leased", "ready"),
            "error": it["state"] == "dead" and it["error"],
            "after": "flow" if it.get("after") == "flow" else [body[id_] for id_ in it.get("after", ())],
        }
        for it in members
    }


def taken(queue):
    result = queue.call("take", lease_ms=HOUR_MS)
    return result["messages"] and (result["lease"], result["messages"][0])


def grow(queues, flow, rng):
    ids = []
    for number in range(30):
        after = rng.sample(ids, min(len(ids), rng.choice([0, 0, 1, 3])))
        options = {"after": after, "needs": rng.choice(["success", "end"])} if after else {}
        options |= rng.choice([{}, {}, {"key": f"k{number}"}, {"headers": {"a": "b"}}, {"priority": 3}])
        ids += rng.choice(queues).call("put", body=str(number), flow=flow, **options)["ids"]
        if number == 12:  # So that work joins after a final step and its dependant.
            final = queues[0].fill("final", flow=flow, after="flow", needs="end")
            queues[0].fill("after final", flow=flow, after=[ids[0], *final])
    for _ in range(12):
        if job := taken(queue := rng.choice(queues)):
            lease, message = job
            match rng.choice(["ack", "ack", "ack", "dead", "cancel", "hold"]):
                case "ack":
                    queue.wire.call("ack", lease=lease, all=True, result=rng.choice([None, "é", b"\xff"]))
                case "dead":
                    queue.wire.call("nack", lease=lease, all=True, dead=True, error="failed")
                case "cancel":
                    queue.call("cancel", id=message["id"], force=True)


@pytest.mark.parametrize("seed", range(6))
def test_a_flow_survives_whatever_the_order_of_its_lines(qd, new_queue, seed):
    rng, queues = random.Random(seed), [new_queue(), new_queue()]
    grow(queues, flow := queues[0], rng)
    *lines, closing = qd("export", "--flow", flow).stdout.splitlines()
    original = shape(qd, flow)
    for queue in queues:
        queue.call("delete")
    if seed % 2:
        rng.shuffle(lines)
    assert qd.json("import", "--flows", *COPY, input="\n".join([*lines, closing]))[0]["flows"] == 1
    assert shape(qd, f"{flow}+") == original


def test_eager_workers_run_nothing_early_or_twice(qd, queue, new_queue, after_each_request):
    ids = [queue.fill(str(number), flow=queue)[0] for number in range(3)]
    queue.fill("final", flow=queue, after="flow")
    ids += [queue.fill(str(number), flow=queue)[0] for number in range(3, 30)]
    queue.fill("sum", flow=queue, after=ids[::-1])
    queue.settle_next("ack", result="0")
    exported, copy, ran, inputs = qd("export", queue).stdout, new_queue(), [], {}

    def work():
        while job := taken(copy):
            lease, message = job
            ran.append(message["body"])
            inputs[message["body"]] = copy.call("inputs", id=message["id"], max=PAGE)["messages"]
            copy.wire.call("ack", lease=lease, all=True, result=message["body"])

    with after_each_request(work):
        qd("import", copy, *COPY, input=exported)
    assert ran == [*map(str, range(1, 30)), "sum", "final"]
    assert [it["result"] for it in inputs["sum"]] == [str(29 - it) for it in range(PAGE)]


def test_an_export_of_a_running_flow_has_the_members_that_its_done_jobs_added(qd, queue, after_each_request):
    for _ in range(2 * PAGE):
        queue.fill("parent", flow=queue)

    def work():
        if (job := taken(queue)) and job[1]["body"] == "parent":
            child = {"queue": queue, "flow": queue, "body": str(job[1]["id"])}
            queue.wire.call("atomic", ops=[["ack", {"lease": job[0], "all": True}], ["put", child]])

    with after_each_request(work):
        exported = qd("export", "--flow", queue)
    *members, _ = map(json.loads, exported.stdout.splitlines())
    done = {str(it["id"]) for it in members if it["state"] == "done"}
    assert done and done <= {it["body"] for it in members}
    assert "Work went on" in exported.stderr


def test_a_queue_brings_its_own_flows_whole_and_names_the_others(qd, queue, new_queue):
    other, copy = new_queue(), new_queue()
    queue.fill("finished", flow=f"{queue}-finished")
    queue.fill("acked", flow=f"{queue}-own")
    queue.fill("dead", flow=f"{queue}-failed")
    queue.settle_next("ack")
    queue.settle_next("ack")
    queue.kill_first("failed")
    for body, flow in ("a", None), ("b", f"{queue}-own"), ("c", None), ("d", f"{queue}-own"):
        queue.fill(body, flow=flow, group="g")
    queue.fill("final", flow=f"{queue}-own", after="flow", delay_ms=HOUR_MS)
    queue.fill("wide", flow=f"{queue}-wide", after=other.fill("x", flow=f"{queue}-wide"))
    exported = qd("export", queue)
    [remark] = exported.stderr.splitlines()
    assert f"1 flow ({queue}-wide)" in remark
    assert qd.json("import", copy, *COPY, input=exported.stdout) == [
        {"count": 7, "duplicates": 0, "flows": 2}
    ]
    found = {state: qd("cat", copy, "-s", state).stdout.split() for state in ("waiting", "dead", "done")}
    assert found == {"waiting": ["final"], "dead": ["dead"], "done": ["acked"]}
    assert [copy.call("pop")["messages"][0]["body"] for _ in range(4)] == list("abcd")
    assert qd("cat", copy, "-s", "delayed").stdout == "final\n"
    ready = qd("export", queue, "-s", "ready")
    assert [json.loads(it)["body"] for it in ready.stdout.splitlines()] == ["a", "c"]
    assert f"1 flow ({queue}-own)" in ready.stderr
    wide = qd("export", "--flow", f"{queue}-wide").stdout
    assert "--flows" in qd("import", copy, *COPY, input=wide, code=1).stderr


def changed(line, **fields):
    return json.dumps(json.loads(line) | fields)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda it: it[:-1], "only whole"),
        (lambda it: it[1:], "3 members"),
        (lambda it: it + it, "twice"),
        (lambda it: [it[0], *it], "on line 1 too"),
        (lambda it: [it[0], changed(it[1], after=None), *it[2:]], 'no "after"'),
        (lambda it: [it[0], changed(it[1], after=[0]), *it[2:]], "no earlier member"),
        (lambda it: [changed(it[0], after=[json.loads(it[1])["id"]]), *it[1:]], "no earlier member"),
        (lambda it: [changed(it[0], after=[json.loads(it[0])["id"]]), *it[1:]], "no earlier member"),
        (lambda it: [it[0], changed(it[1], state="Waiting"), *it[2:]], '"state"'),
        (lambda it: [it[0], changed(it[1], after="7"), *it[2:]], "list of ids"),
        (lambda it: [it[0], changed(it[1], neds="end"), *it[2:]], "neds"),
        (lambda it: [changed(it[0], damaged=True), *it[1:]], "damaged"),
        (lambda it: [changed(it[0], id="1"), *it[1:]], '"id"'),
        (lambda it: [*it, '{"body": "x", "flow": "f", "after_ops": [0]}'], "after_ops"),
    ],
)
def test_a_spoilt_export_stores_nothing(qd, queue, new_queue, spoil, cause):
    queue.fill("second", flow=queue, after=queue.fill("first", flow=queue))
    queue.fill("final", flow=queue, after="flow")
    copy, lines = new_queue(), spoil(qd("export", "--flow", queue).stdout.splitlines())
    error = qd("import", copy, *COPY, input="\n".join(lines), code=1).stderr
    assert cause in error and error.endswith("Nothing was stored.\n")
    assert copy.call("stats")["put_total"] == 0


def test_a_member_is_never_imported_alone_or_into_a_flow_that_exists(qd, queue, new_queue):
    queue.fill("second", flow=queue, after=queue.fill("first", flow=queue))
    copy = new_queue()
    for state in ("ready", "waiting"):
        listed = qd("peek", queue, "-s", state, "--json").stdout
        assert "qd export --flow" in qd("import", copy, *COPY, input=listed, code=1).stderr
    assert "already" in qd("import", copy, input=qd("export", queue).stdout, code=1).stderr
    assert copy.call("stats")["put_total"] == 0


def test_an_import_that_stops_midway_leaves_no_final_step(qd, queue, new_queue):
    queue.fill("work", flow=queue)
    queue.fill("final", flow=queue, after="flow")
    for _ in range(2):
        queue.fill(*["work"] * PAGE, flow=queue)
    copy = new_queue()
    copy.call("configure", settings={"max_messages": PAGE + 2})
    error = qd("import", copy, *COPY, input=qd("export", "--flow", queue).stdout, code=1).stderr
    assert f"Stored in part: 1 flow, the first '{queue}+'" in error
    assert {it["body"] for it in qd.json("find", copy)} == {"work"}


def test_a_flow_that_workers_finish_midway_is_not_forgotten(qd, queue, new_queue, after_each_request):
    queue.fill("work", flow=queue, keep_ms=1)
    for _ in range(2):
        queue.fill(*["work"] * PAGE, flow=queue)
    queue.fill("final", flow=queue, after="flow")
    exported, copy, seen = qd("export", queue).stdout, new_queue(), []

    def work():
        if copy.call("pop", max=PAGE)["messages"]:
            seen.extend(copy.wire.call("flows", prefix=f"{queue}+", max=1)["flows"])

    with after_each_request(work):
        qd("import", copy, *COPY, input=exported)
    assert (seen[0]["status"], seen[0]["more"]) == ("running", True)
    assert copy.call("stats")["put_total"] == 2 * PAGE + 2


def test_members_that_share_a_key_are_all_imported(qd, queue, new_queue):
    member = {"key": "k", "flow": queue}
    queue.call("put", body="acked", **member)
    queue.settle_next("ack")
    queue.fill("dependant", flow=queue, after=queue.call("put", body="running", **member)["ids"])
    taken(queue)
    queue.call("put", body="follow-up", replace=True, **member)
    for suffix, source in ("+", [queue]), ("++", ["--flow", queue]):
        copy = new_queue()
        copy.call("configure", settings={"dedup_ms": HOUR_MS})
        qd("import", copy, "--flow-suffix", suffix, input=qd("export", *source).stdout)
        states = {body: it["state"] for body, it in shape(qd, queue + suffix).items()}
        assert states == {"acked": "done", "running": "ready", "dependant": "waiting", "follow-up": "ready"}


def test_purged_members_still_count_and_a_lost_result_is_not_taken_for_none(qd, queue, new_queue):
    ids = queue.fill("acked", "purged", flow=queue)
    queue.fill("last", flow=queue, after=ids, needs="end")
    queue.settle_next("ack", result="42")
    queue.call("purge", state="done")
    queue.call("purge", state="ready")
    copy = new_queue()
    qd("import", copy, *COPY, input=qd("export", queue).stdout)
    first, second = copy.call("inputs", id=taken(copy)[1]["id"], max=PAGE)["messages"]
    assert (first["result"].startswith("result lost"), second["outcome"]) == (True, "cancelled")


def test_a_purged_final_step_does_not_become_cancelled_work(qd, queue, new_queue):
    other = new_queue()
    queue.fill("work", flow=queue)
    queue.fill("final", flow=queue, after="flow")
    other.fill("purged", flow=queue, after="flow")
    other.call("purge", state="waiting")
    qd("import", "--flows", *COPY, input=qd("export", "--flow", queue).stdout)
    assert qd("cat", queue, "-s", "waiting").stdout == "final\nfinal\n"


def test_lines_written_by_hand_are_the_arguments_of_puts(qd, queue):
    [first] = queue.fill("first", flow=queue)
    lines = [
        *[{"body": "old", "ended": {"outcome": "acked"}}] * 2,
        {"body": "second", "after": [first]},
        {"body": "final", "after": "flow", "needs": "end"},
    ]
    qd("import", queue, input="\n".join(json.dumps(it | {"flow": queue}) for it in lines))
    assert qd("cat", queue, "-s", "waiting").stdout == "second\nfinal\n"


@pytest.mark.parametrize(
    "command",
    [
        "export",
        "export q --flow f",
        "export --flow f -s dead",
        "import",
        "import q a b",
        "import --flows a b",
    ],
)
def test_a_queue_and_flows_exclude_each_other(qd, command):
    qd(*command.split(), code=2)


@pytest.mark.parametrize("size", [1, 2 * PAGE])
@pytest.mark.parametrize("status", ["running", "cancelled"])
def test_the_copy_of_a_half_sent_flow_is_not_whole(qd, queue, new_queue, size, status):
    for _ in range(size):
        queue.fill("work", flow=queue, more=True)
        queue.call("pop")
    if status == "cancelled":
        queue.wire.call("cancel_flow", name=queue)
    else:
        queue.fill("final", flow=queue, after="flow")
    qd("import", new_queue(), *COPY, input=qd("export", "--flow", queue).stdout)
    original, copy = (queue.wire.call("flow", name=name) for name in (queue, f"{queue}+"))
    assert (copy["status"], copy["more"], copy["counts"]) == (status, True, original["counts"])
