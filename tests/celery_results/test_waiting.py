import multiprocessing
import time

import pytest
from celery.exceptions import TimeoutError

from qd.testing import Daemon
from qd_client import Unreachable
from qd_client.celery._results import pipeline, watch
from tests.support.environment import eventually
from tests.support.proxy import Proxy
from tests.worker.processes import Processes


def await_vacancies(site, count):
    eventually(lambda: site.stats()["delayed"] >= count)


def test_many_readers_wait_for_a_task_that_is_not_known_yet(site, threads):
    waits = [threads.submit(site.result("t").get, timeout=30) for _ in range(8)]
    await_vacancies(site, 1)
    assert site.result("t").state == "PENDING"
    site.backend.mark_as_done("t", 5)
    assert [wait.result(10) for wait in waits] == [5] * 8
    assert site.stats()["delayed"] == 1


def test_a_wait_sends_nothing_while_nothing_changes_even_with_parents(open_site, daemon):
    with Proxy(daemon.port) as proxy:
        site = open_site(proxy.url)
        parts = site.app.GroupResult("g", [site.result("a"), site.result("b")])
        with pytest.raises(TimeoutError):
            site.result("t", parent=parts).get(timeout=0.5, interval=0.01)
        assert proxy.sent.count(b"\xa3get") == 3 * 3  # Two reads and a wait for each task.


def test_waits_share_a_connection_one_after_another(open_site, daemon):
    with Proxy(daemon.port) as proxy:
        site = open_site(proxy.url)
        site.backend.mark_as_done("t", 1)
        assert [site.result("t").get() for _ in range(10)] == [1] * 10
        assert proxy.accepted == 2


def test_a_burst_of_waits_leaves_few_connections_open(site, threads, monkeypatch):
    monkeypatch.setattr(pipeline, "_MOST_IDLE", 2)
    waits = [threads.submit(site.result(task).get, timeout=30) for task in "abcdef"]
    await_vacancies(site, 6)
    for task in "abcdef":
        site.backend.mark_as_done(task, task)
    assert [wait.result(10) for wait in waits] == list("abcdef")
    assert len(site.backend._results.link._connections._idle) == 2


@pytest.mark.parametrize("awaited_again", [False, True])
def test_a_waiter_gets_a_result_that_another_reader_forgets_at_once(site, awaited_again):
    def finish_and_forget():
        site.backend.mark_as_done("t", 5)
        site.result("t").forget()
        if awaited_again:
            with pytest.raises(TimeoutError):
                site.result("t").get(timeout=0.05)

    def on_interval():
        if site.stats()["delayed"] and steps:
            steps.pop()()

    steps = [finish_and_forget]
    assert site.result("t").get(timeout=30, interval=0.01, on_interval=on_interval) == 5


def test_a_waiter_gets_a_result_that_comes_and_goes_before_its_vacancy_is_made(site):
    site.backend.mark_as_done("early", 1)
    arrivals = site.app.ResultSet([site.result("late"), site.result("early")]).iter_native(timeout=30)
    assert next(arrivals)[0] == "early"
    site.backend.mark_as_done("late", 2)
    site.result("late").forget()
    assert [(task, meta["result"]) for task, meta in arrivals] == [("late", 2)]


def test_a_wait_outlasts_its_vacancy_which_then_goes(site, quick_to_free, threads, monkeypatch):
    monkeypatch.setattr(watch, "_VACANCY_MS", 30)
    wait = threads.submit(site.result("t").get, timeout=30)
    eventually(lambda: site.stats()["expired_total"] >= 2)
    site.backend.mark_as_done("t", 1)
    assert wait.result(10) == 1
    with pytest.raises(TimeoutError):
        site.result("never").get(timeout=0)
    site.result("t").forget()
    eventually(lambda: not site.holds())


def test_on_message_misses_no_state_however_quick(site):
    seen = []

    def on_message(meta):
        seen.append(meta["result"])
        if meta["result"] == 0:  # The reader is held up here while all the rest is written.
            for step in range(1, 20):
                site.backend.store_result("t", step, "PROGRESS")
            site.backend.mark_as_done("t", 20)

    site.backend.store_result("t", 0, "PROGRESS")
    assert site.result("t").get(timeout=30, on_message=on_message) == 20
    assert seen == list(range(21))


def test_a_parents_error_is_raised_rather_than_its_echo(site):
    site.backend.mark_as_failure("parent", KeyError("no good"))
    site.backend.mark_as_failure("child", RuntimeError("echo"))
    result = site.result("child", parent=site.result("parent"))
    assert result.failed()
    with pytest.raises(KeyError):
        result.get(timeout=30)


def test_the_error_of_a_chains_first_failed_task_is_raised(site):
    site.backend.mark_as_failure("first", KeyError("no good"))
    site.backend.mark_as_failure("second", RuntimeError("echo"))
    with pytest.raises(KeyError):
        site.result("third", parent=site.result("second", parent=site.result("first"))).get(timeout=30)


def test_a_parent_that_fails_ends_the_wait(site, threads):
    wait = threads.submit(site.result("child", parent=site.result("parent")).get, timeout=30, interval=60)
    await_vacancies(site, 2)
    site.backend.mark_as_failure("parent", KeyError("no good"))
    assert isinstance(wait.exception(10), KeyError)


def test_a_group_yields_as_its_members_end_and_joins_in_order(site):
    group = site.app.GroupResult("g", list(map(site.result, "abc")))
    ends = iter("bac")
    arrivals = group.iter_native(30, interval=0.01, on_interval=lambda: site.backend.mark_as_done(now, now))
    for now in ends:
        assert next(arrivals)[0] == now
    assert list(arrivals) == []
    assert group.get() == ["a", "b", "c"]


def test_a_timeout_covers_a_nested_group(site):
    group = site.app.GroupResult("g", [site.result("a"), site.app.GroupResult("h", [site.result("b")])])
    site.backend.mark_as_done("a", 1)
    with pytest.raises(TimeoutError):
        group.get(timeout=0.05)
    site.backend.mark_as_failure("b", KeyError())
    with pytest.raises(KeyError):
        group.get(timeout=30)


def test_an_empty_group_is_ready(site):
    assert site.app.GroupResult("g", []).join_native() == []


def test_a_group_may_be_larger_than_the_limit_on_waits(open_site, small_daemon, threads, monkeypatch):
    monkeypatch.setattr(watch, "_TURN_MS", 20)
    site, ids = open_site(small_daemon.url), list(map(str, range(12)))
    arrivals = site.app.ResultSet(list(map(site.result, ids))).iter_native(timeout=30)
    for task in reversed(ids):
        arrival = threads.submit(next, arrivals)
        await_vacancies(site, 3)
        site.backend.mark_as_done(task, None)
        assert arrival.result(10)[0] == task


def test_a_forked_child_waits_on_connections_of_its_own(site):
    site.backend.mark_as_done("before", 1)
    assert site.result("before").get() == 1
    child = multiprocessing.get_context("fork").Process(
        target=lambda: site.backend.mark_as_done("answer", site.result("question").get(timeout=30) + 1)
    )
    child.start()
    await_vacancies(site, 2)
    assert site.result("before").get() == 1
    site.backend.mark_as_done("question", 41)
    assert site.result("answer").get(timeout=30) == 42
    child.join()


def test_outages(open_site, tmp_path, threads, caplog, request):
    with Daemon(tmp_path / "data") as daemon:
        site, hasty = open_site(daemon.url), open_site(daemon.url, options={"retry_for": 0.05})
        wait = threads.submit(site.result("t").get)
        await_vacancies(site, 1)
        daemon.kill()
        with pytest.raises(Unreachable):
            hasty.result("t").get()
        with pytest.raises(TimeoutError) as timeout:
            hasty.result("t").get(timeout=0.1)
        assert isinstance(timeout.value.__cause__, ConnectionError)

        request.getfixturevalue("as_worker")
        storing = threads.submit(hasty.backend.mark_as_done, "t", 2)
        eventually(lambda: "waiting for the result backend" in caplog.text)
        daemon.start()
        site.backend.mark_as_done("t", 1)
        storing.result(30)
        assert (wait.result(30), hasty.result("t").get()) == (1, 2)


def test_a_timeout_holds_while_the_daemon_is_frozen(open_site, daemon):
    with Proxy(daemon.port) as proxy:
        proxy.freeze()
        started = time.monotonic()
        site = open_site(proxy.url)
        with pytest.raises(TimeoutError):
            site.result("t", parent=site.result("parent")).get(timeout=0.1)
        assert time.monotonic() - started < 5


def test_a_wait_leaves_a_connection_that_has_gone_silent(open_site, daemon, threads):
    with Proxy(daemon.port) as proxy:
        site = open_site(proxy.url)
        settings = site.backend._results.link.client._settings
        settings.heartbeat_s, settings.silence_s = 0.2, 0.4
        wait = threads.submit(site.result("t").get)
        eventually(lambda: b"wait_ms" in proxy.sent)
        proxy.silence()
        open_site(options={"queue_prefix": site.prefix}).backend.mark_as_done("t", 1)
        assert wait.result(30) == 1


GREEN = """
from gevent import monkey
monkey.patch_all()
import gc, os, weakref
import gevent, gevent.event
from tests.celery_results.app import make_app

app = make_app(os.environ["URL"], result_backend_transport_options={"queue_prefix": "green."})
ids = [str(number) for number in range(30)]
waits = [gevent.spawn(app.AsyncResult(task).get, timeout=30) for task in ids]
one, both = gevent.event.AsyncResult(), gevent.event.AsyncResult()
app.AsyncResult("a").then(lambda result: one.set(result.get()))
group = app.GroupResult("g", [app.AsyncResult("a"), app.AsyncResult("b")])
group.then(lambda result: both.set(result.get()))
dropped = weakref.ref(app.GroupResult("h", [app.AsyncResult("never")])[0])
for task in [*ids, "a", "b"]:
    gevent.spawn(app.backend.mark_as_done, task, task)
assert [wait.get() for wait in waits] == ids
assert (one.get(timeout=30), both.get(timeout=30)) == ("a", ["a", "b"])
gc.collect()
assert dropped() is None
"""


def test_greenlets_wait_and_are_called_back(daemon, tmp_path):
    (tmp_path / "green.py").write_text(GREEN)
    with Processes(tmp_path) as processes:
        assert processes.start("green", URL=daemon.url).wait(60) == 0
