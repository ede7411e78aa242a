"""One real worker, with qd as its broker too."""

import contextlib
import json

import pytest
from celery import chain, chord, group
from celery.exceptions import ChordError, SoftTimeLimitExceeded

from tests.celery_results.conftest import Site
from tests.support.environment import eventually
from tests.worker.processes import Processes, counts

QUICK = "--without-mingle", "--without-gossip"


@pytest.fixture(scope="module")
def site(daemon, tmp_path_factory):
    with (
        contextlib.closing(Site(daemon.url, daemon.url, {"lease": 1}, worker_lost_wait=0.1)) as site,
        Processes(tmp_path_factory.mktemp("worker")) as site.processes,
    ):
        site.client.configure(f"{site.prefix}celery", backoff=0.01)
        command = "celery", "-A", "tests.celery_results.app:app", "worker", "--concurrency=4", *QUICK
        site.processes.start(*command, BACKEND=daemon.url, SETTINGS=json.dumps(site.settings))
        yield site


@pytest.fixture
def s(site):
    return lambda task, *arguments, **options: site.tasks[task].s(*arguments, **options)


CANVASES = {
    "group": (lambda s: group(s("add", n, n) for n in range(3)), [0, 2, 4]),
    "empty group": (lambda s: group([], app=s("echo").app), []),
    "empty header": (lambda s: chord([], s("echo")), []),
    "lazy header": (lambda s: chord((s("echo", n) for n in range(30)), s("echo")), list(range(30))),
    "ignored results": (lambda s: chord([s("quiet", 1), s("quiet", 2)], s("echo")), [1, 2]),
    "retry": (lambda s: chord([s("second_try", 1), s("echo", 2)], s("echo")), [1, 2]),
    "replace": (lambda s: chord([s("become_group", 1, 2), s("echo", 3)], s("echo")), [[1, 2], 3]),
    "add_to_chord": (lambda s: chord([s("enlarge", 1), s("enlarge", 3)], s("echo")), [1, 2, 3, 4]),
    "chain in header": (lambda s: chord([s("echo", 1) | s("add", 1), s("echo", 3)], s("echo")), [2, 3]),
    "chord in header": (
        lambda s: chord([chord([s("echo", 1)], s("echo")), s("echo", 2)], s("echo")),
        [[1], 2],
    ),
    "group in header": (
        lambda s: chord([chain(s("echo", 1), group(s("add", 1), s("add", 2))), s("echo", 4)], s("echo")),
        [[2, 3], 4],
    ),
    "group as body": (lambda s: chord([s("echo", 1)], group(s("echo"), s("add", [2]))), [[1], [1, 2]]),
}


@pytest.mark.parametrize("name", CANVASES)
def test_a_canvas_gives_its_value_and_leaves_no_tally(site, s, name):
    build, expected = CANVASES[name]
    value = build(s).delay().get(timeout=60)
    assert (sorted(value) if name == "add_to_chord" else value) == expected
    eventually(lambda: not site.client.flows(prefix=site.prefix))


def test_a_started_task_says_so(site, s):
    result = s("gated", "gate").delay()
    eventually(lambda: result.state == "STARTED")
    site.processes.open("gate")
    assert result.get(timeout=60) == "gate"


FAILING = {
    "task": lambda s: s("fail"),
    "chain": lambda s: s("fail") | s("echo"),
    "chain into a group": lambda s: s("fail") | group(s("echo"), s("echo")),
    "chord": lambda s: chord([s("fail")], s("echo")),
    "before a chain": lambda s: chord([s("fail")], s("echo") | s("echo")),
    "before a group": lambda s: chord([s("fail")], group(s("echo"), s("echo"))),
    "inside a chain": lambda s: chain(chord([s("fail")], s("echo")), s("echo")),
}


@pytest.mark.parametrize("failing", FAILING)
def test_a_failure_in_the_header_reaches_the_body_and_its_errback(site, s, failing):
    part = FAILING[failing](s)
    result = chord([s("echo", 1), part], s("echo").on_error(s("errback", name=failing))).delay()
    with pytest.raises(ChordError, match="no good"):
        site.result(result.id).get(timeout=60)
    assert site.processes.marks(failing) == [f"{failing} ChordError"]
    with pytest.raises((KeyError, ChordError), match="no good"):
        result.get()


@pytest.mark.filterwarnings("ignore:task_allow_error_cb_on_chord_header")
def test_an_errback_that_celery_copies_into_inner_chords_is_called_once(site, s):
    nested = chord([chord([chord([s("fail")], s("echo"))], s("echo"))], s("echo"))
    nested.link_error(s("errback", name="outermost"))
    with pytest.raises(ChordError):
        site.result(nested.delay().id).get(timeout=60)
    assert site.processes.marks("outermost") == ["outermost ChordError"]


def test_a_chain_in_the_header_that_is_revoked_midway_fails_the_body(site, s):
    result = chord([s("echo", 1).set(expires=-1) | s("echo"), s("echo", 2)], s("echo")).delay()
    with pytest.raises(ChordError, match="expired"):
        site.result(result.id).get(timeout=60)


def test_a_group_behind_a_failed_task_raises_its_error(s):
    result = (s("fail") | group(s("echo"), s("echo"))).delay()
    for _ in range(2):
        with pytest.raises(KeyError, match="no good"):
            result.get(timeout=60)


def test_a_soft_time_limit_spares_a_task_that_is_only_slow_to_store(site, s):
    part = s("stall_returning", "stalled")
    assert chord([part], s("echo")).delay().get(timeout=60) == ["stalled"]
    assert site.processes.marks("limit") == ["limit passed"] * 2


@pytest.mark.parametrize("how", ["update_state", "apply"])
def test_a_soft_time_limit_ends_a_task_that_stores_outcomes_itself(s, how):
    with pytest.raises(SoftTimeLimitExceeded):
        s("store_for_others", how).delay().get(timeout=60)


def test_the_body_runs_once_wherever_the_last_part_is_killed(site, s):
    names = [f"kill-{number}" for number in range(10)]
    results = [
        chord([s("die_returning", name, number)], s("note", "body")).delay()
        for number, name in enumerate(names)
    ]
    assert [result.get(timeout=90) for result in results] == [[name] for name in names]
    eventually(lambda: counts(site.client, f"{site.prefix}celery") == {})
    assert sorted(site.processes.marks("body")) == [f"body {[name]}" for name in names]
    assert 5 < len(site.processes.marks("died")) < len(names)  # So the last kill came after the last request.
