"""`errors` and `search`."""

import asyncio
import json
import random
import re

import pytest

import qd
from qd.ops import grouping, phrases, sweep
from qd.ops.phrases import Phrase
from qd.records.parcel import TEXT_LOST
from qd.settings.config import Limits, Tuning
from qd.testing import Daemon
from tests.protocol.helpers import HOUR, MIB, Queue, ids, refused
from tests.support.harness import Harness
from tests.support.postgres import new_log_name, url_of
from tests.support.wire import Wire

KINDS = {
    "HTTP {}": "HTTP <n>",
    "KeyError: 'k{}'\nTraceback (most recent call last):\n  File ...": "KeyError: <value>",
    "the card of cus_{} was declined by its bank": "the card of <n> was declined by its bank",
    "": "",
}
DECLINED = list(KINDS)[2]
MATCHES = [
    *({}, {"key": "k3"}, {"group": "g"}, {"tenant": "t"}, {"headers": {"h": "1"}}, {"error": "k1"}),
    *({"cause": cause} for cause in KINDS.values()),
    *({"error_text": "keyerror"}, {"text": "MÜLLER"}, {"text": "7", "error_text": "http", "tenant": "t"}),
]


@pytest.fixture
def small(monkeypatch):
    """A few messages make many slices, stretches and calls."""
    monkeypatch.setattr(sweep, "_SLICE_ROWS", 3)
    monkeypatch.setattr(sweep, "_CALL_MESSAGES", 12)
    monkeypatch.setattr(sweep, "_CALL_S", HOUR)
    monkeypatch.setattr(grouping, "_STRETCH_PLACES", 16)
    monkeypatch.setattr(grouping, "_FEWEST_TO_REMEMBER", 2)


def pages(call, **args):
    while True:
        yield (page := call(**args))
        if page["cursor"] is None:
            return
        args["cursor"] = page["cursor"]


def found(queue, state="dead", **match):
    return [id_ for page in pages(queue.search, state=state, match=match) for id_ in page["ids"]]


def counts(queue):
    total = {}
    for page in pages(queue.errors):
        for group in page["errors"]:
            total[group["cause"]] = total.get(group["cause"], 0) + group["count"]
    return total


def bury_each(queue, errors):
    put = queue.fill(["x"] * len(errors))
    lease = queue.take(max=len(errors))["lease"]
    tags = [
        queue.link.send("nack", lease=lease, ids=[id_], dead=True, error=error)
        for id_, error in zip(put, errors, strict=True)
    ]
    for tag in tags:
        queue.link.result(tag)
    return put


class Reference:
    """Does random things to a queue, and notes what it gave each message."""

    def __init__(self, harness, seed):
        self.harness, self.queue, self.rng = harness, Queue(harness, "jobs"), random.Random(seed)
        self.names, self.cause, self.died_at = {}, {}, {}

    def step(self):
        rng, queue = self.rng, self.queue
        self.harness.advance(rng.randrange(9))
        rng.choices(
            [self.put, self.settle, self.revive, self.harness.restart, lambda: self.harness.call("compact")],
            [10, 14, 3, 0.3, 0.5],
        )[0]()
        if rng.random() < 0.01:
            queue.delete()

    def put(self):
        rng = self.rng
        options = {"group": "g", "tenant": "t", "headers": {"h": "1"}, "priority": 3, "delay_ms": 300}
        options |= {"keep_ms": HOUR, "key": f"k{rng.randrange(5)}"}
        options = {name: value for name, value in options.items() if rng.random() < 0.2}
        count = 1 if "key" in options else rng.randint(1, 9)
        names = [f"{rng.choice(['Müller', 'Meier'])} {rng.randrange(20)}" for _ in range(count)]
        bodies = [rng.choice([str, str.encode])(json.dumps({"name": name})) for name in names]
        given = {"body": bodies[0]} if "key" in options else {"bodies": bodies}
        put = self.harness.call("put", queue="jobs", **given, **options)["ids"]
        self.names = dict(zip(put, names, strict=True)) | self.names

    def settle(self):
        rng, taken = self.rng, self.queue.take(max=self.rng.randint(1, 6), lease_ms=HOUR)
        if not taken["messages"] or rng.random() < 0.05:
            return
        if rng.random() < 0.2:
            self.queue.settle("ack", taken)
            return
        kind = rng.choice(list(KINDS))
        self.queue.settle("nack", taken, dead=True, error=kind.format(rng.randrange(20)) or None)
        self.cause |= dict.fromkeys(ids(taken), KINDS[kind])
        self.died_at |= dict.fromkeys(ids(taken), self.harness.wall_ms)

    def revive(self):
        dead = ids(self.queue.peek(state="dead", max=1000))
        chosen = self.rng.sample(dead, min(len(dead), 3))
        self.queue.redrive(ids=chosen[:2])
        self.queue.purge(state="dead", ids=chosen[2:])

    def matches(self, message, match):
        error, id_ = message.get("error", ""), message["id"]
        rules = {
            "error": lambda wanted: wanted in error,
            "error_text": lambda wanted: wanted in error.lower(),
            "cause": lambda wanted: wanted == (self.cause[id_] if error else ""),
            "text": lambda wanted: wanted.lower() in self.names[id_].lower(),
        }
        return all(
            rules[name](it) if name in rules else message.get(name) == it for name, it in match.items()
        )

    def check_search(self, state):
        held = self.queue.peek(state=state, max=1000)["messages"]
        held = held if state == "dead" else sorted(held, key=lambda it: it["id"])
        for match in self.rng.sample(MATCHES, 5):
            most, previews = self.rng.choice([1, 4, 100]), self.rng.random() < 0.5
            seen = list(pages(self.queue.search, state=state, match=match, max=most, previews=previews))
            rows = [page["messages" if previews else "ids"] for page in seen]
            wanted = [
                self.preview(it, state) if previews else it["id"] for it in held if self.matches(it, match)
            ]
            assert [row for page in rows for row in page] == wanted, match
            assert max(map(len, rows)) <= most
            assert sum(page["scanned"] for page in seen) == len(held)

    def preview(self, message, state):
        text = json.dumps({"name": self.names[message["id"]]})
        shown = {name: it for name, it in message.items() if name != "body"}
        shown |= {"state": state, "size": len(text), "preview": text}
        shown |= {"error": message["error"].splitlines()[0]} if "error" in message else {}
        return shown | ({"died_at_ms": self.died_at[message["id"]]} if state == "dead" else {})

    def check_errors(self):
        dead = self.queue.peek(state="dead", max=1000)["messages"]
        for page in pages(self.queue.errors):
            part, dead, wanted = dead[: page["scanned"]], dead[page["scanned"] :], {}
            for it in part:
                cause, at = self.cause[it["id"]], self.died_at[it["id"]]
                group = wanted.setdefault(cause, {"cause": cause, "count": 0, "first_at_ms": at})
                group |= {"count": group["count"] + 1, "last_at_ms": at}
                group |= {"id": it["id"], "error": it.get("error")}
            assert page["errors"] == list(wanted.values())
        assert not dead


@pytest.mark.parametrize("seed", range(3))
def test_they_agree_with_a_plain_reference_on_random_queues(harness, small, seed):
    reference = Reference(harness, seed)
    for step in range(1, 151):
        reference.step()
        if step % 3 == 0:
            reference.check_errors()
        if step % 25 == 0:
            for state in "dead", "ready", "delayed", "leased", "done":
                reference.check_search(state)


def test_redriving_what_is_found_ends_and_misses_none_while_workers_kill_them_again(jobs, small):
    put = bury_each(jobs, [DECLINED.format(n) if n % 3 else "other" for n in range(90)])
    counts(jobs)
    redriven = []
    for page in pages(jobs.search, state="dead", match={"cause": KINDS[DECLINED]}, max=7):
        assert jobs.redrive(ids=page["ids"])["count"] == len(page["ids"])
        redriven += page["ids"]
        if (taken := jobs.take(max=100))["messages"]:
            jobs.settle("nack", taken, dead=True, error=DECLINED.format(0))
    assert redriven == [id_ for n, id_ in enumerate(put) if n % 3]


def test_a_cursor_sees_nothing_of_a_queue_that_was_made_again(jobs, small):
    bury_each(jobs, ["old"] * 40)
    cursors = jobs.errors()["cursor"], jobs.search(state="dead", max=1)["cursor"]
    jobs.delete()
    bury_each(jobs, ["new"] * 40)
    assert counts(jobs) == {"new": 40}
    assert [it for page in pages(jobs.errors, cursor=cursors[0]) for it in page["errors"]] == []
    assert [it for page in pages(jobs.search, state="dead", cursor=cursors[1]) for it in page["ids"]] == []


def reads_of(harness, monkeypatch):
    refs, store = [], harness.writer.store
    read_many = store.read_many
    monkeypatch.setattr(store, "read_many", lambda wanted: refs.extend(wanted) or read_many(wanted))
    return refs


def test_a_second_look_reads_only_the_stretches_that_changed(harness, jobs, small, monkeypatch):
    monkeypatch.setattr(sweep, "_CALL_MESSAGES", 32)
    put = bury_each(jobs, ["a rare error, which is long enough for the disk", *[DECLINED.format(1)] * 95])
    cached, read = set(harness.writer.cache._entries), reads_of(harness, monkeypatch)
    first = counts(jobs)
    assert len(read) == 96 and set(harness.writer.cache._entries) == cached
    assert counts(jobs) == first and len(read) == 96
    assert found(jobs, cause=next(iter(first))) == put[:1] and len(read) == 96 + 16
    jobs.purge(state="dead", ids=[put[40]])
    assert counts(jobs)[KINDS[DECLINED]] == 94 and len(read) == 96 + 16 + 15


def test_others_are_served_during_a_call_even_by_compaction_and_a_redrive(harness, jobs, small, monkeypatch):
    monkeypatch.setattr(sweep, "_CALL_MESSAGES", 10_000)
    bury_each(jobs, [DECLINED.format(n) for n in range(400)])
    tags = [
        harness.send("errors", queue="jobs"),
        harness.send("compact"),
        harness.send("put", queue="b", body=""),
    ]
    harness.settle()
    assert next(iter(harness.caller.replies)) == tags[2]
    assert [(it["cause"], it["count"]) for it in harness.result(tags[0])["errors"]] == [
        (KINDS[DECLINED], 400)
    ]
    assert not harness.writer.cache.pins
    tag = harness.send("search", queue="jobs", state="ready")
    harness.send("redrive", queue="jobs", all=True)
    assert jobs.search(state="ready", cursor=harness.result(tag)["cursor"])["scanned"] == 100


def test_compaction_drops_nothing_that_a_slow_read_needs(harness, jobs, monkeypatch):
    bury_each(jobs, [DECLINED.format(n) for n in range(9)])
    store, gate = harness.writer.store, asyncio.Event()
    read_many, before = store.read_many, set(store.extents())

    async def slowly(refs):
        monkeypatch.undo()
        await gate.wait()
        return await read_many(refs)

    monkeypatch.setattr(store, "read_many", slowly)
    tag = harness.send("errors", queue="jobs")
    harness.settle()
    jobs.fill(["x" * 1000] * 200)
    jobs.delete()
    harness.call("compact")
    gate.set()
    assert [(it["cause"], it["count"]) for it in harness.result(tag)["errors"]] == [(KINDS[DECLINED], 9)]
    harness.call("compact")
    assert min(before) not in store.extents()


def test_damage_is_shown_and_costs_no_other_message(harness, jobs, small):
    put = bury_each(jobs, [DECLINED.format(n) for n in (111, 222, 333)])
    ready = jobs.fill(["sound one", "rotten one"])
    label = jobs.put("one more", headers={"mouldy": "label"})
    harness.checkpoint()
    harness.restart()
    for data in harness.disk.files.values():
        for text in b"cus_222", b"rotten", b"mouldy":
            data[:] = data.replace(text, text.upper())
    assert counts(jobs) == {KINDS[DECLINED]: 2, TEXT_LOST: 1}
    assert found(jobs, cause=TEXT_LOST) == put[1:2]
    assert found(jobs, "ready", text="one") == ready[:1]
    previews = jobs.search(state="ready", previews=True)["messages"]
    assert {it["id"]: it.get("preview", it.get("damaged")) for it in previews} == {
        ready[0]: "sound one",
        ready[1]: True,
        label: True,
    }
    assert jobs.stats()["ready"] == 3


def test_replies_fit_a_small_frame_however_many_causes_there_are(request):
    harness = Harness(tuning=Tuning(), limits=Limits(body=1024, headers=1024, frame=32 << 10))
    request.addfinalizer(harness.close)
    jobs, rng = Queue(harness, "jobs"), random.Random(0)
    errors = [" ".join(rng.choices(["ün", "deux", "trois"], k=700)) for _ in range(60)]
    for start in range(0, 60, 20):
        bury_each(jobs, errors[start : start + 20])
    for seen in list(pages(jobs.errors)), list(pages(jobs.search, state="dead", previews=True)):
        assert sum(len(page.get("errors") or page.get("messages", ())) for page in seen) == 60
        assert max(len(json.dumps(page, ensure_ascii=False).encode()) for page in seen) < 32 << 10


def test_text_is_found_as_it_was_shown(queue):
    order = {"name": "Müller 🎉", "note": 'a "b"\n\x07', "items": [{"sku": "A/1"}, 2], "street": "Straße"}
    forms = [json.dumps(order), json.dumps(order, separators=(",", ":"), ensure_ascii=False).encode()]
    put = queue.fill([*forms, json.dumps(order, indent=4).replace("/", "\\/")])
    queue.fill(["Miller", "a b", b"\xff M\xc3\xbcller"])
    view = json.dumps(order, indent=2, ensure_ascii=False)
    for text in "müller 🎉", "M\\u00fcller", view, view[20:-30], '"sku": "a/1"', "STRASSE", 'a "b"', "Müll…":
        assert found(queue, "ready", text=text) == put, text
    for text in "Mül ler", "ab", '"sku": "A/2"':
        assert found(queue, "ready", text=text) == [], text


def test_a_dead_letter_is_found_by_its_key_and_by_what_the_error_column_shows(queue):
    wanted = queue.bury("x", "KeyError:\t 'user\x07' in order 17\n  at somewhere", key="k")
    queue.bury("x", "ValueError: order")
    (preview,) = queue.search(state="dead", match={"key": "k"}, previews=True)["messages"]
    assert (preview["id"], preview["error"]) == (wanted, "KeyError: 'user\x07' in order 17")
    for text in (
        "keyerror",
        "KeyError: 'user\\u0007' in",
        "KeyError: <value> in order <n>",
        "order <n>",
        "17 at",
    ):
        assert found(queue, error_text=text) == [wanted], text
    assert wanted not in found(queue, error_text="value")


def test_a_preview_has_neither_a_whole_body_nor_a_result(queue):
    queue.fill(["é" * 300, b"\xff", b""], keep_ms=HOUR)
    for _ in range(3):
        queue.settle("ack", queue.take(), result="12345")
    previews = queue.search(state="done", previews=True)["messages"]
    assert [(it["size"], it.get("preview")) for it in previews] == [(600, "é" * 200), (1, None), (0, "")]
    assert all(it["result_size"] == 5 and not {"body", "result"} & it.keys() for it in previews)


def test_the_largest_body_is_searched_to_its_end(queue):
    end = json.dumps({"name": "Müller"})
    queue.put("x" * 20_000)
    wanted = queue.put(b"." * (16 * MIB - len(end)) + end.encode())
    assert found(queue, "ready", text='"name":"müller"') == [wanted]
    queue.delete()


def test_a_search_in_pieces_finds_what_one_of_the_whole_does(monkeypatch):
    monkeypatch.setattr(phrases, "_PIECE", re.compile(phrases._PIECE.pattern.rpartition("{")[0] + "{1,2}"))
    rng, outcomes = random.Random(0), set()
    parts = [
        "a",
        "B",
        "ß",
        " ",
        " " * 40,
        ",",
        "{",
        "\\",
        "\\\\",
        "\\n",
        "\\u00df",
        "\\ud83c\\udf89",
        "u00df",
    ]
    for _ in range(1500):
        text = "".join(chosen := rng.choices(parts, k=25))
        start = rng.randrange(25)
        typed = "".join(rng.choice([chosen[start : start + 6], rng.choices(parts, k=3)]))
        if typed.strip():
            phrase = Phrase(typed)
            assert any(phrase.in_pieces(text)) == phrase.is_in(text), (typed, text)
            outcomes.add(phrase.is_in(text))
    assert outcomes == {True, False}


def test_bad_cursors_and_phrases_are_refused(queue, other):
    bury_each(queue, ["a", "b"])
    cursor = queue.search(state="dead", max=1)["cursor"]
    for garbled in "", "x", 7, cursor[:-1], f"1{cursor}", f"{cursor}\n", "9" * 5000:
        with refused("bad_request", "`cursor`"):
            queue.errors(cursor=garbled)
    for where, state in (other, "dead"), (queue, "ready"):
        with refused("bad_request", "`cursor`"):
            where.search(state=state, cursor=cursor)
    with refused("bad_request", "blank"):
        found(queue, error_text=" \n")
    with refused("too_large", "`text`"):
        found(queue, text="x" * 9000)


def test_scan_tells_the_order_of_a_group(jobs, harness):
    late, head, second = jobs.put("", group="g", delay_ms=5), *jobs.fill(["", ""], group="g")
    jobs.put("", group="g", delay_ms=HOUR)
    harness.advance(5)
    jobs.take()
    assert not any("group_place" in it for it in jobs.scan()["messages"])
    joined = [it for it in jobs.scan(group_places=True)["messages"] if "group_place" in it]
    assert [it["id"] for it in sorted(joined, key=lambda it: it["group_place"])] == [head, second, late]


def test_get_without_bodies_tells_sizes_and_all_else(jobs, harness):
    done = jobs.put("body", keep_ms=HOUR, headers={"a": "b"})
    waiting = harness.send("get", queue="jobs", id=done, wait_ms=HOUR, bodies=False)
    jobs.settle("ack", jobs.take(), result="12345")
    whole = jobs.get(id=done)["message"]
    assert (whole.pop("body"), whole.pop("result")) == ("body", "12345")
    assert harness.result(waiting)["message"] == whole | {"size": 4, "result_size": 5}
    dead = jobs.get(id=jobs.bury("x", DECLINED), bodies=False)["message"]
    assert (dead["error"], dead["died_at_ms"], "body" in dead) == (DECLINED, harness.wall_ms, False)


def test_they_work_in_embedded_use(tmp_path):
    with qd.open(tmp_path) as client:
        client.put("jobs", json={"name": "Müller"})
        (message := client.take("jobs")).nack(error="HTTP 503", dead=True)
        assert client.call("errors", queue="jobs")["errors"][0]["cause"] == "HTTP <n>"
        assert client.call("search", queue="jobs", state="dead", match={"text": "müller"})["ids"] == [
            message.id
        ]


def test_they_work_on_postgresql(cluster, tmp_path):
    store = url_of(f"127.0.0.1:{cluster.port}")
    with Daemon(tmp_path, "--store", store, "--log", new_log_name()) as daemon, Wire(daemon.port) as wire:
        jobs = Queue(wire, "jobs")
        put = bury_each(jobs, [DECLINED.format(n) for n in range(600)])
        wire.call("compact")
        assert counts(jobs) == {KINDS[DECLINED]: 600}
        assert found(jobs, error_text="CUS_599", text="X") == put[-1:]
