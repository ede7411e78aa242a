import pytest

from tests.support.command import Qd


def fields(result):
    return dict(line.split(maxsplit=1) for line in result.stdout.splitlines())


def test_stats_of_a_queue_and_of_the_daemon(qd, queue):
    queue.fill("a", "b", "c")
    queue.call("take")
    assert fields(qd("stats", queue)).items() >= {"ready": "2", "leased": "1"}.items()
    assert qd.json("stats", queue)[0]["ready"] == 2
    assert int(fields(qd("stats"))["ready"]) >= 2


def test_ls_shows_counts_and_marks_a_paused_queue(qd, queue):
    queue.fill(*["x"] * 1200)
    qd("pause", queue)
    titles, row = (line.split() for line in qd("ls", queue).stdout.splitlines())
    assert (titles[:2], row[:2], row[-1]) == (["QUEUE", "READY"], [queue, "1,200"], "paused")


def test_ls_lists_more_queues_than_one_reply_holds(qd_daemon, wire):
    qd = Qd(qd_daemon.url)
    assert qd("ls").stdout == ""
    names = [f"q{number:04}" for number in range(1005)]
    wire.call("atomic", ops=[["put", {"queue": name, "body": ""}] for name in names])
    assert [queue["name"] for queue in qd.json("ls")] == names


def test_pause_holds_deliveries_until_resume(qd, queue):
    queue.fill("x")
    qd("pause", queue)
    qd("pop", queue, code=4)
    qd("resume", queue)
    assert qd("pop", queue).stdout == "x"


def test_config_reads_values_by_their_unit(qd, queue):
    changes = ["lease_ms=2m", "backoff_ms=250", "max-attempts=5", "max_bytes=1KiB", "paused=True"]
    assert fields(qd("config", queue, *changes))["lease_ms"] == "2m"
    expected = {"lease_ms": 120_000, "backoff_ms": 250, "max_attempts": 5, "max_bytes": 1024, "paused": True}
    assert queue.call("configure")["settings"].items() >= expected.items()


def test_what_config_shows_can_be_typed_back(qd, queue):
    before = qd.json("config", queue, "ttl_ms=90500")
    assert qd.json("config", queue, *map("=".join, fields(qd("config", queue)).items())) == before


def test_showing_settings_creates_no_queue(qd, queue):
    assert qd.json("config", queue)[0]["max_attempts"] == 25
    assert qd.json("ls", queue) == []


@pytest.mark.parametrize(
    ("change", "code", "cause"),
    [("max_atempts=1", 1, "max_atempts"), ("paused=maybe", 1, "paused"), ("lease_ms=soon", 2, "duration")],
)
def test_a_bad_setting_changes_nothing(qd, queue, change, code, cause):
    assert cause in qd("config", queue, "max_attempts=3", change, code=code).stderr
    assert queue.call("configure")["settings"]["max_attempts"] == 25


def test_compact_reports_and_keeps_the_messages(qd, queue):
    queue.fill("kept")
    assert qd("compact").stdout.startswith("Reclaimed ")
    assert queue.bodies() == ["kept"]
