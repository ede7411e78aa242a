import random
import re
import time
from collections import Counter
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from qd.testing import Daemon
from qd.web.metrics import MOST_QUEUES, _Shortlist
from tests.support.environment import eventually
from tests.support.guarded import outcome
from tests.support.wire import Wire
from tests.web.http import WITH_HTTP, http_of


def scrape(http):
    """Values by name and the values of labels."""
    answer = http.get("/metrics")
    assert (answer.status, answer.headers.get_content_type()) == (200, "text/plain")
    families = list(text_string_to_metric_families(answer.body.decode()))
    assert len({family.name for family in families}) == len(families)
    return {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}


def test_figures_of_a_queue(http):
    name = 'a "quoted\\" é'
    http.call("put", queue=name, bodies=["12345"] * 7)
    http.call("put", queue=name, bodies=["12345"] * 2, delay_ms=3_600_000)
    http.call("pop", queue=name)
    http.call("nack", lease=http.call("take", queue=name)["lease"], all=True, dead=True)
    http.call("take", queue=name, max=2)
    http.call("configure", queue=name, settings={"paused": True})
    found = scrape(http)
    depths = {state: found["qd_messages", name, state] for state in ("ready", "delayed", "leased", "dead")}
    assert depths == {"ready": 3, "delayed": 2, "leased": 2, "dead": 1}
    expected = {"put_total": 9, "done_total": 1, "dead_total": 1, "queue_bytes": 40, "queue_paused": 1}
    assert {key: found[f"qd_{key}", name] for key in expected} == expected
    eventually(lambda: 0 < scrape(http)["qd_oldest_ready_seconds", name] < 60)


def test_done_messages_and_their_bytes_are_counted_apart(http):
    http.call("put", queue="q", bodies=["12345"] * 2, keep_ms=3_600_000)
    http.call("ack", lease=http.call("take", queue="q")["lease"], all=True, result="123")
    found = scrape(http)
    assert (found["qd_messages", "q", "done"], found["qd_done_bytes", "q"], found["qd_queue_bytes", "q"]) == (
        1,
        8,
        5,
    )
    page = (Path(__file__).parents[2] / "docs/http.md").read_text()
    assert f"Each queue has {sum(key[1:2] == ('q',) for key in found)} series" in page


def test_only_a_queue_with_schedules_or_subscriptions_has_their_series(http):
    for queue in "plain", "timed", "subscribed":
        http.call("configure", queue=queue, settings={"max_messages": 1})
        http.call("put", queue=queue, body="fills it")
    an_hour_ago = round(time.time() * 1000) - 3_600_000
    http.call("schedule", queue="timed", name="late", every_ms=86_400_000, start_at_ms=an_hour_ago, body="")
    http.call("schedule", queue="timed", name="paused", cron="@yearly", body="")
    http.call("pause_schedule", queue="timed", name="paused", paused=True)
    http.call("subscribe", queue="subscribed", topic="t", when_full="skip")
    http.call("publish", topic="t", bodies=["a", "b"])
    found = {key: value for key, value in scrape(http).items() if re.search("sched|subscr|publish", key[0])}
    assert 3599 < found.pop(("qd_schedule_late_seconds", "timed")) < 3900
    assert found == {
        ("qd_schedules", "timed"): 2,
        ("qd_schedules_paused", "timed"): 1,
        ("qd_schedule_skipped_total", "timed"): 0,
        ("qd_subscriptions", "subscribed"): 1,
        ("qd_publish_skipped_total", "subscribed"): 2,
    }


def test_figures_of_the_daemon(served, http):
    before = scrape(http)
    with Wire(served.port) as wire:
        wire.call("put", queue="q", body=bytes(100_000))
        eventually(lambda: wire.call("stats")["connections"] == 1)
        after = scrape(http)
    grown = {key[0]: after[key] - before[key] for key in before if len(key) == 1}
    assert grown["qd_commit_seconds_count"] >= 1
    assert grown["qd_commit_seconds_sum"] > 0
    assert grown["qd_commit_bytes_sum"] > 100_000
    assert after["qd_commit_replies_bucket", "+Inf"] == after[("qd_commit_seconds_count",)]
    assert (after["qd_connections", "tcp"], after[("qd_leader",)], after[("qd_disk_full",)]) == (1, 1, 0)
    assert after[("qd_disk_bytes",)] > 0 < after[("qd_disk_free_bytes",)]


def test_failures_refusals_waits_and_backups_show_from_zero(tmp_path):
    page = (Path(__file__).parents[2] / "docs/protocol.md").read_text().split("\n## Errors\n")[1]
    codes = re.findall(r"^\| `(\w+)`", page.split("\n## ")[0], re.MULTILINE)
    with Daemon(tmp_path, *WITH_HTTP) as daemon, Wire(daemon.port) as wire:
        http = http_of(daemon)
        wire.call("put", queue="q", bodies=["x"] * 3)
        before = scrape(http)
        assert [key[1] for key in before if key[0] == "qd_refusals_total"] == codes
        assert wire.call("stats")["last_backup_at_ms"] is None
        wire.call("nack", lease=wire.call("take", queue="q", max=2)["lease"], all=True, dead=True)
        lease = wire.call("take", queue="q", lease_ms=1)["lease"]
        eventually(lambda: wire.call("stats")["ready"])
        assert [outcome(link, "ack", lease=lease, all=True) for link in (wire, http)] == ["lease_lost"] * 2
        taken_at_ms = wire.call("backup")["taken_at_ms"]
        wire.call("backup", done=True)
        assert wire.call("stats")["last_backup_at_ms"] == taken_at_ms
        after = scrape(http)
    expected = {
        ("qd_nacked_total", "q"): 2,
        ("qd_lease_expired_total", "q"): 1,
        ("qd_refusals_total", "lease_lost"): 2,
        ("qd_wait_seconds_bucket", "3600.0"): 3,
        ("qd_last_backup_timestamp_seconds",): taken_at_ms / 1000,
    }
    assert {key: (before[key], after[key]) for key in expected} == {
        key: (0, it) for key, it in expected.items()
    }


def test_queues_beyond_one_slice_each_appear_once_under_one_heading(http):
    names = [f"q{number}" for number in range(205)]
    http.call("atomic", ops=[["put", {"queue": name, "body": ""}] for name in names])
    text = http.get("/metrics").body.decode()
    assert (text.count("# TYPE qd_put_total "), text.count("\nqd_put_total{")) == (1, len(names))
    assert {key[1] for key in scrape(http) if key[0] == "qd_messages"} == set(names)


def test_beyond_the_limit_the_queues_that_matter_stay_and_the_rest_are_counted(tmp_path):
    def shown(found):
        return {key[1] for key in found if key[0] == "qd_messages"}

    with Daemon(tmp_path, *WITH_HTTP) as daemon:
        http, names = http_of(daemon), [f"q{number:05}" for number in range(MOST_QUEUES)]
        http.call("atomic", ops=[["put", {"queue": name, "body": ""}] for name in names])
        found = scrape(http)
        assert (shown(found), found[("qd_queues_omitted",)]) == (set(names), 0)
        for name, count in {"z-dead": 1, "z-full": 100, "z-plain": 1}.items():
            http.call("put", queue=name, bodies=[""] * count)
        http.call("nack", lease=http.call("take", queue="z-dead")["lease"], all=True, dead=True)
        found = scrape(http)
    assert (shown(found), found[("qd_queues_omitted",)]) == ({*names[:-2], "z-dead", "z-full"}, 3)
    assert found["qd_messages", "z-dead", "dead"] == 1


def shortlisted(kinds):
    """Of `MOST_QUEUES` queues of each kind."""
    shortlist = _Shortlist()
    plain = dict.fromkeys(("ready", "delayed", "leased", "dead", "oldest_ready_ms", "put_total", "paused"), 0)
    plain |= dict.fromkeys(("pending", "schedule_late_ms", "subscriptions", "publish_skipped_total"), 0)
    plain |= {"nacked_total": 0, "lease_expired_total": 0}
    for kind, counts in kinds.items():
        for number in range(MOST_QUEUES):
            shortlist.offer(plain | {"name": f"{kind} {number:05}"} | counts(number))
    return [row["name"] for row in shortlist.rows()]


def test_one_kind_of_trouble_does_not_crowd_out_another():
    names = shortlisted(
        {
            "busy": lambda _: {"put_total": 10**9},
            "dead": lambda _: {"dead": 1},
            "full": lambda _: {"delayed": 10**6},
            "halted": lambda _: {"oldest_ready_ms": 10**9, "paused": True},
            "late": lambda _: {"schedule_late_ms": 60_000},
            "lost": lambda _: {"lease_expired_total": 1},
            "nacked": lambda _: {"nacked_total": 1},
            "old": lambda _: {"oldest_ready_ms": 900_000},
            "skipping": lambda _: {"subscriptions": 1, "publish_skipped_total": 1},
        }
    )
    kinds = Counter(name.split()[0] for name in names)
    rarer = dict.fromkeys(("late", "skipping", "lost", "nacked", "busy"), 100)
    assert kinds == {"dead": 500, "full": 500, "old": 500} | rarer


def test_small_changes_do_not_change_the_choice():
    def with_noise(seed):
        noise = random.Random(seed).randrange
        return {
            "calm": lambda _: {
                "ready": noise(50),
                "oldest_ready_ms": noise(5000),
                "put_total": noise(70, 120),
            },
            "full": lambda _: {"ready": noise(600, 1000), "dead": noise(4, 8)},
        }

    assert shortlisted(with_noise(1)) == shortlisted(with_noise(2))


def test_page_names_every_metric(http):
    http.call("put", queue="q", body="")
    names = re.findall(r"^# TYPE (qd_\w+)", http.get("/metrics").body.decode(), re.MULTILINE)
    page = (Path(__file__).parents[2] / "docs/http.md").read_text()
    assert set(re.findall(r"`(qd_\w+)`", page)) == set(names)
