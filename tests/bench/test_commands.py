"""Each subcommand runs to its end and reports what it should. No speed is asked of anything."""

import pstats
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from bench.integrity import WrongAnswer
from bench.report import Table, figure
from bench.scale import SCENARIOS
from bench.scale.application import Application, random_key
from bench.scale.crowds import Crowd
from bench.scale.flows import Summarised
from bench.scale.rig import Finding, Rig, row_of
from bench.scale.schedules import Timetable
from bench.scale.topics import Audience
from bench.servers import Qd
from bench.throughput import Race, compare
from bench.workers.race import JS, Backlog, System, drain, in_python
from bench.workloads import Latency, Run, Workload
from qd_client.worker import enqueue
from tests.languages.node import installed_package
from tests.support.environment import eventually

ROOT = Path(__file__).parents[2]


def test_without_its_extra_the_benchmark_names_the_remedy():
    script = "import runpy, sys; sys.modules['pika'] = None; runpy.run_module('bench', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "pika" in line and "pip install '.[bench,http]'" in line


def test_quick_measures_a_users_daemon_and_leaves_it_as_it_was(run, qd_daemon, qd_client):
    qd_client.put("mine", b"keep")
    result = run("quick", "--url", qd_daemon.url, "--seconds", "0.02")
    runs = result.tables[1]["data"]
    assert len(runs) == 5
    assert all(one["messages"] and one["latency"]["p99_ms"] for one in runs)
    assert "| cycle-batch " in result.stdout
    assert [(queue["name"], queue["ready"]) for queue in qd_client.call("queues")["queues"]] == [("mine", 1)]


def test_compare_names_absent_peers_and_writes_tables_and_charts(run, compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = run("compare", "put-1", "--once", "--rounds", "1", "--seconds", "0.3")
    assert "apt install beanstalkd" in result.stderr
    assert result.tables[1]["columns"] == ["workload", "qd", "qd, once", "once ÷ qd"]
    assert all(
        one["usage"]["rss_bytes"] and one["usage"]["counters"]["commits"] for one in result.tables[1]["data"]
    )
    assert "put-1" in (tmp_path / "wire-0.3s.svg").read_text()
    assert "put-1" in (tmp_path / "client-0.3s.svg").read_text()


def test_workers_drains_a_backlog_with_each_system(run, redis):
    table = run("workers", "-c", "4", "--jobs", "50", "--rounds", "1").tables[1]
    assert [(one["system"], one["jobs"]) for one in table["data"] if one["rate"]] == [
        (system, 50) for system in ("qd", "qd, async", "Dramatiq", "Taskiq")
    ]
    assert table["columns"][-2:] == ["qd ÷ best peer", "qd, async ÷ best peer"]


def test_workers_races_the_node_worker_against_bullmq(run, redis):
    installed_package()
    installed_package(JS)
    table = run("workers", "--node", "-c", "4", "--jobs", "50", "--rounds", "1").tables[1]
    assert [(one["system"], one["jobs"]) for one in table["data"] if one["rate"]] == [
        (system, 50) for system in ("qd", "qd, kept", "BullMQ", "BullMQ, kept")
    ]


def test_a_worker_that_runs_a_job_twice_has_no_score(tmp_path):
    class Doubling(Qd):
        def start(self, data):
            super().start(data)
            with self.client() as client:
                enqueue(client, "jobs", "mail", {"order": 0})

    with pytest.raises(WrongAnswer, match="1 doubled"):
        drain(System("qd", Doubling(), in_python("on_qd")), Backlog(1, 5), tmp_path)


def test_slow_sync_really_slows_each_commit(run, compiled):
    runs = run("slow-sync", "--added-ms", "20", "--seconds", "0.4").tables[1]["data"]
    assert all(one["usage"]["counters"]["commits"] <= one["seconds"] / 0.02 + 5 for one in runs)


def test_sync_delay_slows_qd_and_redis_alike(run, compiled, redis):
    table = run("compare", "job-64", "--sync-delay", "10", "--rounds", "1", "--seconds", "0.2").tables[1]
    assert table["columns"] == ["workload", "qd", "Redis", "qd ÷ Redis", "p99, qd ÷ Redis"]
    assert all(one["latency"]["p50_ms"] >= 10 for one in table["data"])


def test_a_put_that_escapes_the_added_delay_fails_the_run(generator, tmp_path):
    with (
        Qd().slowed(60_000, preloading={}).turn(tmp_path) as daemon,
        pytest.raises(WrongAnswer, match="less than the time added"),
    ):
        generator.measure(daemon, Workload("w", "put"), 0.05)


def test_a_server_that_sits_a_workload_out_leaves_gaps():
    ran = {"plain": "abc", "jobs": "ab"}
    runs = [Run(name, it, 1, 1, Latency.of([ord(name)]), None) for it in ran for name in ran[it]]
    table = Race("t", [Qd(name) for name in "abc"], runs).rate_table([("r", "a", ["c"])], p99_against="b")
    assert [row[3:] for row in table.rows] == [["1.00", "1.00", "0.99"], ["-", "-", "0.99"]]


def test_profile_counts_calls_and_names_functions(run, compiled, tmp_path):
    _, totals, functions = run("profile", "--seconds", "0.2", "--top", "5").tables
    assert float(dict(totals["rows"])["calls of Python functions"].replace(",", "")) > 1
    assert len(functions["rows"]) == 5
    assert pstats.Stats(str(tmp_path / "job-64.prof")).total_calls


def test_work_under_way_at_the_deadline_is_counted_with_its_time(run, compiled):
    runs = run("slow-sync", "--added-ms", "100", "--seconds", "0.05").tables[1]["data"]
    assert [one["messages"] for one in runs] == [1, 4, 16, 64, 256]
    assert all(one["seconds"] >= 0.1 for one in runs)


def test_a_workload_that_the_view_lacks_is_a_usage_error(tmp_path):
    result = CliRunner().invoke(compare, ["cycle-1", "--view", "wire", "--dir", str(tmp_path)])
    assert result.exit_code == 2 and "the wire view has no workload cycle-1" in result.output


def test_http_scrapes_while_it_measures(run, compiled):
    table = run("http", "put-1", "--rounds", "1", "--seconds", "0.6").tables[1]
    assert [one["server"] for one in table["data"]] == ["qd", "qd, scraped"]


def test_latency_follows_the_offered_rate(run, compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    table = run("latency", "--rate", "100", "--rounds", "2", "--seconds", "0.3").tables[1]
    assert (len(table["rows"]), len(table["data"])) == (1, 2)
    for one in table["data"]:
        assert one["latency"]["samples"] >= 30
        assert one["messages"] <= one["seconds"] * 100 + 1


def test_ramp_ends_past_saturation(run, compiled):
    rows = run("ramp", "--seconds", "0.25").tables[1]["rows"]
    assert [row[-1] for row in rows[-2:]] == ["no", "no"]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_scale_scenario_runs_small(run, compiled, scenario):
    size = "300000" if scenario == "compaction" else "10000"  # it needs more than one segment
    assert len(run("scale", scenario, "--size", size).tables[1]["data"]) >= 2


@pytest.mark.parametrize("fault", ["replaced", "relabelled"])
def test_a_backlog_that_changed_fails_its_check(daemon, generator, fault):
    app = Application(Rig(daemon, generator, 10_000), random_key, fault)
    app.put(20)
    first, second = app.rig.call("peek", queue=fault, max=2)["messages"]
    app.rig.call("cancel", queue=fault, id=first["id"])
    copy = second if fault == "replaced" else first
    app.rig.call("put", queue=fault, body=copy["body"], headers=copy["headers"], key="another")
    with pytest.raises(WrongAnswer, match="1 lost, 0 doubled, 1 altered"):
        app.verify("ready")


def test_a_crowd_that_is_not_at_its_limit_fails_its_check(generator, tmp_path):
    with Qd().turn(tmp_path) as daemon:
        crowd = Crowd(Rig(daemon, generator, 10_000), 10)
        crowd.put(crowd.names, 20)
        crowd.saturate("concurrency", 10, each=1)
        crowd.verify("concurrency", 10)
        crowd.configure(crowd.names[:1], settings={"concurrency": 2})
        with pytest.raises(WrongAnswer, match="by what holds them"):
            crowd.verify("concurrency", 10)


@pytest.fixture
def rig(daemon, generator):
    """With no queue."""
    rig = Rig(daemon, generator, 10_000)
    for row in rig.call("queues")["queues"]:
        rig.call("delete", queue=row["name"])
    return rig


@pytest.mark.parametrize(
    ("serials", "late_ms", "verdict"),
    [([0], 0, "1 lost"), ([0, 1, 1], 0, "1 doubled"), ([0, 1], 1, "2 altered")],
)
def test_firings_that_are_not_one_for_each_schedule_fail_their_check(rig, serials, late_ms, verdict):
    table = Timetable(rig, 20, queues=1)
    for serial in serials:
        args = table.schedule_args(10 * serial)
        origin = {"schedule": args["name"], "due_at_ms": table.noon_s * 1000 + late_ms}
        rig.call("put", queue=args["queue"], body=args["body"], headers=args["headers"], origin=origin)
    with pytest.raises(WrongAnswer, match=verdict):
        table.verify()


@pytest.mark.parametrize("fault", ["does not hold just", "messages in other queues"])
def test_copy_that_is_lost_or_goes_astray_fails_its_check(rig, fault):
    audience = Audience(rig, 2)
    if "other" in fault:
        audience.rig.call("subscribe", queue="eavesdropper", topic="#")
    audience.send(12)
    if "other" not in fault:
        audience.rig.call("pop", queue=audience.queues[-1][-1])
    with pytest.raises(WrongAnswer, match=fault):
        audience.verify()


@pytest.mark.parametrize("fault", ["early", "twice", "never"])
def test_final_step_that_does_not_run_once_and_last_fails_its_check(rig, fault):
    flow = Summarised(rig, fault)
    flow.add("work")
    final = flow.add_final_step()
    if fault == "never":
        rig.call("cancel", queue=flow.final_queue, id=final)
    if fault == "twice":
        flow.add_final_step()
    if fault == "early":
        rig.call("put", queue=flow.final_queue, body="")
    with pytest.raises(WrongAnswer, match="final step"):
        flow.finish("work", acked=2)


def test_no_server_or_data_outlives_a_benchmark_that_is_stopped(tmp_path):
    command = [sys.executable, "-m", "bench", "quick", "--seconds", "60", "--dir", tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as bench:
        try:
            eventually(lambda: list(tmp_path.glob("qd-*/*")))
            [daemon] = psutil.Process(bench.pid).children()
        finally:
            bench.terminate()
    assert not daemon.is_running()
    assert not list(tmp_path.glob("qd-*"))


def test_ratios_are_medians_of_rounds_over_the_best_of_the_others():
    rates = {"a": [100, 400, 300], "b": [100, 100, 200], "c": [10, 500, 10]}
    runs = [Run(name, "w", rate, 1, Latency.of([1]), None) for name in rates for rate in rates[name]]
    table = Race("t", [Qd(name) for name in rates], runs).rate_table([("ratio", "a", ["b", "c"])])
    assert table.rows == [["w", "300 ±50%", "100 ±50%", "10.0 ±2450%", "1.50"]]


def test_percentiles_come_from_every_sample():
    latency = Latency.of([1000] * 985 + [2000] * 14 + [9_000_000])
    assert (latency.p50_ms, latency.p99_ms, latency.samples) == (1, 2, 1000)
    assert latency.max_ms == pytest.approx(9000, rel=0.001)


def test_a_missed_target_is_marked():
    rounds = [Finding("f", value, "s", at_most=3) for value in (9.0, 1.0, 2.0)]
    assert row_of(rounds) == ["f", "2.00 s (1.00 to 9.00)", "≤ 3", "yes"]
    marks = [row_of([Finding("f", 2.0, **target)])[-1] for target in ({"at_most": 1}, {"at_least": 1}, {})]
    assert marks == ["NO", "yes", ""]


def test_tables_are_markdown():
    table = Table("T", ["name", "rate"], [["a", figure(123456)]])
    assert table.markdown() == "### T\n\n| name |    rate |\n| ---- | ------: |\n| a    | 123,000 |\n"
