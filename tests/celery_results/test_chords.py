"""The parts return in this process, as a worker would have them do."""

import contextlib
import itertools
import threading
import uuid

import pytest
from celery import states
from celery.app.task import Context
from celery.canvas import Signature
from celery.exceptions import ChordError, WorkerLostError

from tests.celery_results.app import interrupt_before
from tests.support.environment import eventually


class Killed(BaseException):
    pass


def kill(*_):
    raise Killed


class Header:
    """Its body is not sent but listed in `bodies`, unless it is `real`."""

    def __init__(self, site, size, real=False):
        self.backend, self.id, self.bodies = site.backend, str(uuid.uuid4()), []
        self.ids = [f"{self.id}-{index}" for index in range(size)]
        self.body = Signature("echo", app=site.app)
        self.result = self.body.freeze()
        if not real:
            self.body.delay = self.bodies.append
        self.begin()

    def begin(self):
        self.backend.apply_chord((self.id, []), self.body)
        self.backend.set_chord_size(self.id, len(self.ids))

    def request(self, index):
        return Context(id=self.ids[index], group=self.id, group_index=index, chord=self.body)

    def succeed(self, index, value=None):
        self.backend.mark_as_done(self.ids[index], index if value is None else value, self.request(index))


def await_freed(site):
    """Only the note that the chord has ended stays, and it has no body."""
    eventually(lambda: site.holds("chords") == 1 and not site.client.flows(prefix=site.prefix))


@pytest.mark.parametrize(("ordered", "values"), [(True, [0, 1, 2]), (False, [2, 0, 1])])
def test_a_redelivered_part_counts_once(open_site, ordered, values):
    site = open_site(options={"result_chord_ordered": ordered})
    header = Header(site, 3)
    for index in 2, 2, 0, 2, 0:
        header.succeed(index)
    assert header.bodies == []
    for index in 1, 1, 0, 2:
        header.succeed(index)
    assert header.bodies == [values]
    await_freed(site)


def test_parts_that_return_together_send_one_body(site, threads):
    for _ in range(5):
        header = Header(site, 4)
        list(threads.map(header.succeed, [0, 1, 2, 3] * 3))
        assert header.bodies == [[0, 1, 2, 3]]


def test_a_part_can_be_added_before_the_size_is_known(site, quick_to_free):
    header = Header(site, 2)
    header.id = "still being sent"
    for _ in range(2):
        site.backend.add_to_chord(header.id, site.result(header.ids[1]))
    site.backend.mark_as_done("clock", None)
    site.result("clock").forget()
    eventually(lambda: not site.holds())  # What has ended has now lapsed.
    site.backend.set_chord_size(header.id, 1)
    header.succeed(0)
    assert header.bodies == []
    header.succeed(1)
    assert header.bodies == [[0, 1]]


def test_a_frozen_chord_can_run_again(site):
    header = Header(site, 1)
    header.succeed(0, "first")
    header.begin()
    header.succeed(0, "second")
    assert header.bodies == [["first"], ["second"]]


@pytest.mark.parametrize("broker", ["qd", "another"])
def test_a_kill_before_any_request_of_the_last_part_loses_no_body(open_site, daemon, broker):
    for number in itertools.count():
        site = open_site(broker=daemon.url if broker == "qd" else "memory://", options={"lease": 0.2})
        header = Header(site, 2, real=broker == "qd")
        header.succeed(0)
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
            interrupt_before(number, kill, patch.setattr)
            header.succeed(1)
            break
        header.succeed(1)
        if broker == "qd":
            assert site.client.length(f"{site.prefix}celery") == 1
        else:
            assert header.bodies in ([[0, 1]], [[0, 1]] * 2)
    assert number > 5


def test_a_slow_sender_keeps_its_claim(open_site, threads):
    site = open_site(options={"lease": 0.5})
    header, sending, go_on = Header(site, 1), [], threading.Event()
    header.body.delay = lambda values: (sending.append(values), go_on.wait(30))
    returns = [threads.submit(header.succeed, 0) for _ in range(2)]

    def claim_length():
        cells = site.client.peek(f"{site.prefix}celery.chords", 1, state="delayed")
        return (
            cells and cells[0].key.startswith("seal") and (cells[0].due_at - cells[0].put_at).total_seconds()
        )

    eventually(lambda: (claim_length() or 0) > 1.1)
    go_on.set()
    assert [each.result(30) for each in returns] == [None, None]
    assert sending == [[0]]


def test_a_worker_is_not_told_of_a_success_that_has_yet_to_reach_its_chord(site, as_worker):
    header = Header(site, 2)
    for index in 0, 1:
        site.backend.store_result(header.ids[index], index, states.SUCCESS, request=header.request(index))
        assert site.result(header.ids[index]).state == states.STARTED
        site.backend.mark_as_failure(header.ids[index], WorkerLostError(), request=header.request(index))
        assert site.result(header.ids[index]).state == states.SUCCESS
    assert header.bodies == [[0, 1]]


@pytest.mark.parametrize("end", ["failure", "revoked"])
def test_a_part_that_does_not_succeed_fails_the_body_once_all_have_returned(site, end):
    header = Header(site, 2)
    reason = KeyError("no good") if end == "failure" else "no good"
    getattr(site.backend, f"mark_as_{end}")(header.ids[1], reason, request=header.request(1))
    assert header.result.state == states.PENDING
    header.succeed(0)
    with pytest.raises(ChordError, match=f"Dependency {header.ids[1]} raised .*no good"):
        header.result.get()
    assert header.bodies == []
    await_freed(site)


def test_a_body_that_cannot_be_sent_fails(open_site, small_daemon):
    site = open_site(small_daemon.url, broker=small_daemon.url)
    header = Header(site, 2, real=True)
    for index in 0, 1:
        header.succeed(index, "x" * 10_000)
    with pytest.raises(ChordError, match="Callback error: TooLarge"):
        header.result.get()


def test_each_part_of_a_large_chord_costs_the_same_within_small_limits(open_site, small_daemon, monkeypatch):
    site = open_site(small_daemon.url)
    link, reads = site.backend._tallies.link, []
    find_all = link.find_all
    monkeypatch.setattr(link, "find_all", lambda asked: (reads.extend(asked), find_all(asked))[1])
    header = Header(site, 100)
    for index in reversed(range(100)):
        header.succeed(index, f"{index:1000}")
    assert [list(map(int, body)) for body in header.bodies] == [list(range(100))]
    assert len(reads) < 5 * 100


def test_an_abandoned_chord_expires(open_site):
    site = open_site(result_expires=0.2)
    Header(site, 2).succeed(0)
    assert site.stats("chords")["put_total"] == 2
    eventually(lambda: not site.holds("chords") and not site.client.flows(prefix=site.prefix))


def test_a_chord_lasts_as_long_as_its_latest_part_and_counts_an_expired_one_once(open_site):
    brief = open_site(result_chord_expires=0.5)
    lasting = open_site(options={"queue_prefix": brief.prefix})
    header = Header(brief, 3)
    header.succeed(0)
    header.backend = lasting.backend
    header.succeed(1)
    eventually(lambda: brief.stats("chords")["expired_total"] == 2)
    header.succeed(0)
    assert header.bodies == []
    header.succeed(2)
    assert header.bodies == [[0, 1, 2]]
