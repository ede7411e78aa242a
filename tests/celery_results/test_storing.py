import pickle
import uuid
from datetime import timedelta

import pytest
from celery import states
from celery.app.task import Context
from celery.exceptions import ImproperlyConfigured

from qd.settings.access import Right
from qd.settings.tokens import add_token
from qd.testing import Daemon
from qd_client import DiskFull, Forbidden, TooLarge, Unauthorized
from qd_client.celery import Backend
from tests.access.test_transports import certify, tls_flags
from tests.celery_results.app import make_app
from tests.celery_results.test_chords import Header
from tests.client.full_disk import FillableDaemon
from tests.support.environment import eventually

from_5_7 = pytest.mark.skipif(not hasattr(Backend, "prepare_compression"), reason="needs Celery 5.7")


def test_an_unknown_task_is_pending_and_asking_stores_nothing(site):
    assert site.result("unknown").state == states.PENDING
    assert not site.holds()


def test_each_state_replaces_the_last_until_success(site):
    for state, value in ("STARTED", {"pid": 1}), ("PROGRESS", {"done": 5}), ("SUCCESS", None):
        site.backend.store_result("t", value, state)
        assert (site.result("t").state, site.result("t").info) == (state, value)
    site.backend.mark_as_failure("t", KeyError("late"))
    site.backend.mark_as_done("t", "again")
    assert [site.result("t").get(timeout=0) for _ in range(2)] == [None, None]
    assert site.stats()["delayed"] == 1


def test_success_stands_against_writers_that_race_it(site, threads):
    for task in map(str, range(20)):
        racing = ["STARTED", "PROGRESS", "SUCCESS", "STARTED", "PROGRESS"]
        list(threads.map(site.backend.store_result, [task] * 5, range(5), racing))
        assert site.result(task).result == 2


def test_a_failure_keeps_its_exception_and_traceback(site):
    site.backend.mark_as_failure("t", KeyError("no good"), "the traceback")
    with pytest.raises(KeyError, match="no good"):
        site.result("t").get()
    assert site.result("t").traceback == "the traceback"


def test_results_expire_and_leave_nothing(open_site):
    site = open_site(result_expires=timedelta(seconds=0.3))
    site.backend.mark_as_started("t")
    site.backend.mark_as_done("t", 1)
    site.app.GroupResult("g", [site.result("t")]).save()
    assert site.stats()["put_total"] == 3
    eventually(lambda: not site.holds())
    assert site.result("t").state == states.PENDING
    assert site.backend.restore_group("g") is None


@pytest.mark.parametrize("never", [None, 0, timedelta(0), 1e12])
def test_results_can_stay_for_good(open_site, never):
    site = open_site(result_expires=never)
    site.backend.mark_as_done("t", 1)
    [stored] = site.client.peek(f"{site.prefix}celery.results", state="delayed")
    assert stored.due_at - stored.put_at > timedelta(days=40 * 365)


def test_failures_can_expire_sooner(open_site):
    site = open_site(result_failure_expires=0.05)
    site.backend.mark_as_done("good", 1)
    site.backend.mark_as_failure("bad", KeyError())
    eventually(lambda: site.result("bad").state == states.PENDING)
    assert site.result("good").successful()


def test_forgetting_frees_a_result(site, quick_to_free):
    site.backend.mark_as_done("t", 1)
    site.result("t").forget()
    assert site.result("t").state == states.PENDING
    eventually(lambda: not site.holds())
    site.backend.mark_as_done("t", 2)
    assert site.result("t").get() == 2


def test_a_group_is_saved_restored_and_deleted(site):
    for tasks in "ab", "abc":
        saved = site.app.GroupResult("g", list(map(site.result, tasks)))
        saved.save()
        assert site.backend.restore_group("g") == saved
    saved.delete()
    assert site.backend.restore_group("g") is None


def test_extended_results(open_site):
    site = open_site(result_extended=True)
    site.backend.mark_as_done("t", 3, Context(task="add", args=[1, 2], kwargs={}, hostname="w1"))
    result = site.result("t")
    assert (result.name, result.args, result.worker) == ("add", [1, 2], "w1")


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ({"result_serializer": "pickle"}, {1, b"\xff"}),
        ({"result_serializer": "msgpack"}, b"\xff"),
        ({"result_serializer": "yaml"}, {"é": [1]}),
        pytest.param({"result_compression": "gzip"}, "x" * 100_000, marks=from_5_7, id="gzip"),
    ],
)
def test_other_encodings(open_site, small_daemon, settings, value):
    site = open_site(small_daemon.url, accept_content=["json", "pickle", "msgpack", "yaml"], **settings)
    header = Header(site, 1)
    header.succeed(0, value)
    assert site.result(header.ids[0]).get() == value
    assert header.bodies == [[value]]


def test_odd_task_ids_stay_apart(open_site, small_daemon):
    site = open_site(small_daemon.url)
    ids = ["x" * 46, "x" * 47, "x" * 5000, "x" * 5001, "a\0b\n", "é😀", "\udcff", " ", uuid.uuid4(), 7]
    for number, task in enumerate(ids):
        site.backend.mark_as_done(task, number)
    assert site.app.ResultSet(list(map(site.result, ids))).get() == list(range(len(ids)))


def test_keys_may_be_bytes_or_str(site):
    site.backend.set(b"key", "value")
    site.backend.set(b"\xff", b"")
    assert site.backend.mget(["key", b"\xff", b"other"]) == [b"value", b"", None]


def test_a_result_that_is_too_large_leaves_the_last_state(open_site, small_daemon):
    site = open_site(small_daemon.url)
    site.backend.mark_as_started("t")
    with pytest.raises(TooLarge):
        site.backend.mark_as_done("t", "x" * 20_000)
    assert site.result("t").state == states.STARTED


def test_prefixes_keep_apps_apart(open_site):
    first, second = open_site(), open_site()
    sharing = open_site(options={"queue_prefix": first.prefix})
    first.backend.mark_as_done("t", 1)
    assert [site.result("t").state for site in (second, sharing)] == [states.PENDING, states.SUCCESS]


@pytest.mark.parametrize(
    ("url", "settings"),
    [
        ("qd://:secret@host:port", {}),
        ("qd://:secret@a;qds://b", {}),
        ("qd://a", {"result_expires": -1}),
        ("qd://a", {"result_backend_transport_options": {"lease": 0}}),
    ],
)
def test_bad_settings_are_refused_at_once(url, settings):
    with pytest.raises(ImproperlyConfigured) as refusal:
        make_app(url, **settings).backend.as_uri()
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("url", ["qd://secret@a", "qds://:secret@a", "qd://secret@a;qd://secret@b"])
def test_a_report_shows_no_token(url):
    report = make_app(url, url).bugreport()
    assert "********@a" in report
    assert "secret" not in report


def test_a_report_shows_other_urls_as_celery_does():
    assert "redis://user:********@a" in make_app("redis://user:secret@a").bugreport()


def test_addresses_and_tokens(open_site, tmp_path):
    tokens, mine = tmp_path / "tokens.toml", ["mine.*"]
    token = add_token(tokens, "app", {Right.PRODUCE: mine, Right.RESULTS: mine})
    reader = add_token(tokens, "reader", {Right.RESULTS: mine})
    flags = f"--token-file={tokens}", f"--listen={tmp_path}/s", *tls_flags(certify(tmp_path))
    with Daemon(tmp_path / "data", *flags) as daemon, pytest.MonkeyPatch.context() as patch:
        here, gone, ca = f"127.0.0.1:{daemon.port}", f"127.0.0.2:{daemon.port}", f"?ca={tmp_path}/ca.pem"
        for url in (
            f"qds://{token}@{here}{ca}",
            f"qds://:{token}@{gone},{here}{ca}",
            f"qds://:{token}@{gone}{ca};qds://:{token}@{here}{ca}",
            f"qd+unix://{tmp_path}/s",
        ):
            if token not in url:
                with pytest.raises(Unauthorized):
                    open_site(url).result("t").get(timeout=30)
                patch.setenv("QD_TOKEN", token)
            site = open_site(url)
            header = Header(site, 1)
            with pytest.raises(site.backend.TimeoutError):
                site.result(header.ids[0]).get(timeout=0.01)
            header.succeed(0)
            assert header.bodies == [[0]]
            assert site.backend.as_uri(include_password=True) == url
            assert token not in site.backend.as_uri()
            pickled = pickle.dumps(site.result(header.ids[0]))
            assert token.encode() not in pickled
            patch.setattr("celery._state._tls.current_app", site.app)
            assert pickle.loads(pickled).get() == 0

        reading = open_site(f"qds://{reader}@{here}{ca}", options={"queue_prefix": site.prefix})
        assert reading.result(header.ids[0]).get() == 0
        with pytest.raises(Forbidden, match="produce"):
            reading.result("unknown").get()


def test_on_a_full_disk_a_worker_drops_a_result_but_keeps_a_part(
    open_site, tmp_path, threads, caplog, request
):
    with FillableDaemon(tmp_path) as daemon:
        site = open_site(daemon.url)
        header = Header(site, 1)
        daemon.fill()
        with pytest.raises(DiskFull):
            site.backend.mark_as_done("t", 1)
        waiter = threads.submit(site.result(header.ids[0]).get, timeout=30)

        request.getfixturevalue("as_worker")
        site.backend.mark_as_done("t", 1)
        assert "dropped the state SUCCESS of task t" in caplog.text
        part = threads.submit(header.succeed, 0)
        eventually(lambda: "waiting for the result backend: the disk is full" in caplog.text)
        (tmp_path / "full").unlink()
        part.result(30)
        assert (waiter.result(30), header.bodies) == (0, [[0]])
