import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from qd.cli.units import show_time
from qd.testing import Daemon
from qd_client import Client
from tests.cli.test_status import fields
from tests.support.environment import eventually

PAGE = 25
HOUR_MS = 3_600_000
RARELY = 0.001
DEFAULTS = {"concurrency": 0, "rate_per_s": 0, "weight": 1, "paused": False}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data"), f"--max-messages={PAGE}") as daemon:
        yield daemon


def table(result):
    """The cells of each row, without the titles."""
    return [re.split(r" {2,}", line) for line in result.stdout.splitlines()[1:]]


def names(tenants):
    return [tenant["name"] for tenant in tenants]


def hold(queue, tenant):
    """The queue must have nothing else to deliver."""
    queue.fill("snoozed", tenant=tenant)
    queue.settle_next("release", delay_ms=HOUR_MS, hold_tenant=True)


def test_tenants_shows_the_deepest_first_with_the_limit_that_holds_each(qd, queue):
    queue.call("configure", settings={"tenant_concurrency": 2})
    queue.call("configure", tenant="slow", settings={"rate_per_s": RARELY, "weight": 3})
    queue.call("configure", tenant="stopped", settings={"paused": True})
    hold(queue, "away")
    for tenant, count in {"busy": 7, "slow": 5, "stopped": 3, "away": 2}.items():
        queue.fill(*"x" * count, tenant=tenant)
    queue.call("take", max=PAGE, lease_ms=HOUR_MS)
    queue.fill("x", tenant="free")
    listed = queue.call("tenants", order="ready")["tenants"]
    assert [row[:3] + row[4:] for row in table(qd("tenants", queue))] == [
        ["busy", "5", "2", "1", "concurrency 2"],
        ["slow", "4", "1", "3", "rate 0.001/s"],
        ["stopped", "3", "0", "1", "paused"],
        ["away", "2", "0", "1", f"hold until {show_time(listed[3]['hold_ends_at_ms'])}"],
        ["free", "1", "0", "1"],
    ]
    assert [it | {"oldest_ready_ms": 0} for it in qd.json("tenants", queue)] == [
        it | {"oldest_ready_ms": 0} for it in listed
    ]
    assert names(qd.json("tenants", queue, "--held", "--sort=name")) == ["away", "busy", "slow", "stopped"]


def test_more_tenants_than_one_reply_holds_are_listed_in_either_order(qd, queue):
    everyone = [f"t{number:03}" for number in range(2 * PAGE + 3)]
    for name in everyone:
        queue.fill("x", tenant=name)
    queue.fill("x", "x", tenant=everyone[-1])
    queue.fill("x", tenant=everyone[PAGE])
    first = qd("tenants", queue)
    assert (len(table(first)), "20 of 53 tenants; --all" in first.stderr) == (20, True)
    assert names(qd.json("tenants", queue, "--all", "--sort=name")) == everyone
    assert names(qd.json("tenants", queue, "-n", PAGE + 1, "--sort=name")) == everyone[: PAGE + 1]
    for flags, count in (["--all"], len(everyone)), (["-n", 2], 2), (["-n", PAGE + 1], PAGE + 1):
        deepest = names(qd.json("tenants", queue, *flags))
        assert (deepest[:2], len(set(deepest))) == ([everyone[-1], everyone[PAGE]], count)
    assert "not both" in qd("tenants", queue, "--all", "-n", 1, code=2).stderr


def test_tenants_says_when_the_queue_holds_everybody(qd, queue, daemon):
    def remark(**settings):
        queue.call("configure", settings=settings)
        return qd("tenants", queue).stderr

    queue.fill("x", "x", "x", tenant="acme")
    assert remark(concurrency=1) == ""
    queue.call("take", lease_ms=HOUR_MS)
    assert "at its concurrency of 1, which holds everybody" in remark()
    assert "paused, which holds everybody" in remark(concurrency=0, paused=True)
    assert "0.001/s, which everybody shares" in remark(paused=False, rate_per_s=RARELY)
    queue.call("pop")
    with Client(daemon.url) as client, ThreadPoolExecutor() as pool:
        pool.submit(client.call, "pop", queue=str(queue), wait_ms=30_000)
        eventually(lambda: queue.call("stats")["waiting"])
        assert "at its rate of 0.001/s, which holds everybody" in remark()
        remark(rate_per_s=0)


def test_reading_creates_neither_queue_nor_tenant(qd, queue):
    assert "no tenants" in qd("tenants", queue).stderr
    assert qd.json("config", queue, "--tenant=acme") == [DEFAULTS]
    assert "no tenant acme" in qd("resume", queue, "--tenant=acme", code=4).stderr
    assert qd.json("ls", queue) == []


def test_config_sets_shows_and_resets_a_tenant(qd, queue):
    shown = fields(qd("config", queue, "tenant-concurrency=4", "tenant_rate_per_s=0.5", "rate_burst=2"))
    assert (shown["tenant_rate_per_s"], shown["rate_burst"]) == ("0.5", "2")
    inherited = DEFAULTS | {"concurrency": 4, "rate_per_s": 0.5}
    own = [inherited | {"weight": 3, "concurrency": 0}]
    assert qd.json("config", queue, "--tenant=acme", "weight=3", "concurrency=0") == own
    assert qd.json("config", queue, "--tenant=acme") == own
    after_reset = qd.json("config", queue, "--tenant=acme", "--reset", "rate_per_s=2.5")
    assert after_reset == [inherited | {"rate_per_s": 2.5}]
    assert qd.json("config", queue, "--tenant=acme", "--reset") == [inherited]
    assert qd.json("config", queue, "--tenant=acme") == [inherited]
    assert queue.call("tenants")["tenants"] == []


def test_config_reads_the_right_tenant_whatever_its_name(qd, queue):
    alike = [" ", "!", "a", "a ", "a`", "a`z", "aa", "ab", "b", "17", "é", "\xa0", "\ue000", "a/b"]
    alike += ["a`\U0010ffff", "a`\U0010ffffz", "z" * 254 + "y", "z" * 255]
    for weight, name in enumerate(alike, start=2):
        queue.call("configure", tenant=name, settings={"weight": weight})
    found = [qd.json("config", queue, "--tenant", name)[0]["weight"] for name in [*alike, "a0"]]
    assert found == [*range(2, len(alike) + 2), 1]


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["weight=2"], 2, "needs --tenant"),
        (["--reset"], 2, "needs --tenant"),
        (["--tenant=acme", "weight=2", "lease_ms=1m"], 2, "lease_ms is a setting of the queue"),
        (["--tenant=acme", "tenant_concurrency=2"], 2, "A tenant has concurrency"),
        (["--tenant=acme", "wieght=2"], 1, "`weight`"),
        (["--tenant=acme", "weight=0"], 1, "weight"),
        (["--tenant=acme", "rate_per_s=nan"], 1, "rate_per_s"),
        (["rate_per_s=0,5"], 1, "rate_per_s"),
        (["tenant_rate_per_s=inf"], 1, "tenant_rate_per_s"),
    ],
)
def test_a_wrong_setting_is_named_and_changes_nothing(qd, queue, words, code, cause):
    assert cause in qd("config", queue, *words, code=code).stderr
    assert qd.json("ls", queue) == []


@pytest.mark.parametrize("command", ["config", "pause", "resume", "find", "put"])
@pytest.mark.parametrize(
    "name", ["", "a\nb", "a\udcff", "x" * 256], ids=["empty", "control", "bytes", "long"]
)
def test_a_name_that_no_tenant_can_have_is_refused(qd, queue, command, name):
    assert "--tenant" in qd(command, queue, "--tenant", name, input="x", code=2).stderr
    assert qd.json("ls", queue) == []


def test_pause_holds_one_tenant_until_resume(qd, queue):
    qd("put", queue, "--lines", "--tenant=acme", input="a1\na2")
    qd("put", queue, "b1", "--tenant=bolt")
    assert qd("pause", queue, "--tenant=acme").stderr == ""
    assert qd("pop", queue, "-n", 9).stdout.split() == ["b1"]
    for command in "pop", "take":
        assert "though it has 2 ready; 'qd tenants'" in qd(command, queue, code=4).stderr
    assert "hold" not in qd("resume", queue, "--tenant=acme").stdout
    assert qd("pop", queue, "-n", 9).stdout.split() == ["a1", "a2"]


def test_a_misspelt_tenant_is_gone_once_it_is_resumed(qd, queue):
    assert "If the name is wrong" in qd("pause", queue, "--tenant=amce").stderr
    assert names(qd.json("tenants", queue)) == ["amce"]
    assert qd.json("resume", queue, "--tenant=amce") == [DEFAULTS]
    assert qd.json("tenants", queue) == []


def test_resume_lifts_a_hold_and_keeps_the_other_settings(qd, queue):
    queue.fill("snoozed", "next", tenant="acme")
    lease = queue.call("take")["lease"]
    assert "needs --delay" in qd("release", lease, "--hold-tenant", code=2).stderr
    qd("release", lease, "--hold-tenant", "--delay=1h")
    qd("pop", queue, code=4)
    qd("config", queue, "--tenant=acme", "weight=3", "paused=true")
    qd("pause", queue)
    resumed = qd("resume", queue, "--tenant=acme")
    assert ("lifted its hold" in resumed.stdout, "still paused" in resumed.stderr) == (True, True)
    assert qd.json("config", queue, "--tenant=acme") == [DEFAULTS | {"weight": 3}]
    qd("resume", queue)
    assert qd("pop", queue, "-n", 9).stdout.split() == ["next"]


def test_every_view_shows_the_tenant_as_harmless_text(qd, queue):
    name, shown = "ac\u202eme", r"ac\u202eme"
    id_ = qd("put", queue, "x", "--tenant", name).stdout.strip()
    qd("put", queue, "other", "--tenant=bolt", "--delay=1h")
    assert [it["tenant"] for it in qd.json("find", queue, "--tenant", name)] == [name]
    for view in ["peek"], ["find"], ["get", id_], ["tenants"], ["take"]:
        assert shown in qd(view[0], queue, *view[1:]).stdout


def test_stats_counts_tenants_only_where_there_are_some(qd, queue):
    assert "tenants" not in qd("stats", queue).stdout
    qd("pause", queue, "--tenant=acme")
    assert fields(qd("stats", queue)).items() >= {"tenants": "1", "tenants_paused": "1"}.items()


def test_rm_removes_what_a_limit_holds(qd, queue):
    queue.fill("a", "b", tenant="acme")
    qd("pause", queue, "--tenant=acme")
    assert [(it["body"], it["tenant"]) for it in qd.json("rm", queue, "1..")] == [
        ("a", "acme"),
        ("b", "acme"),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_copy_keeps_each_tenant_and_its_order(qd, new_queue, seed):
    def drained(queue):
        bodies = {}
        while page := queue.call("pop", max=PAGE)["messages"]:
            for message in page:
                bodies.setdefault(message.get("tenant"), []).append(message["body"])
        return bodies

    rng, queue, copy = random.Random(seed), new_queue(), new_queue()
    for number in range(3 * PAGE):
        queue.fill(
            str(number), tenant=rng.choice(["acme", "17", "é/x", None]), priority=rng.choice([0, 0, 5])
        )
    for _ in range(10):  # So that the order is not that of the ids.
        queue.kill_first("failed")
    queue.call("redrive", all=True)
    qd("pause", queue, "--tenant=acme")
    qd("import", copy, input=qd("export", queue).stdout)
    qd("resume", queue, "--tenant=acme")
    original = drained(queue)
    assert (drained(copy), len(original)) == (original, 4)


def test_import_names_the_line_with_a_bad_tenant(qd, queue):
    lines = [json.dumps({"body": "x", "tenant": tenant}) for tenant in ("17", 17)]
    assert "line 2: `tenant` must be a str" in qd("import", queue, input="\n".join(lines), code=1).stderr
    assert queue.call("stats")["ready"] == 0


def test_a_rate_can_be_typed_as_a_fraction(qd, queue):
    assert fields(qd("config", queue, "--tenant", "acme", "rate_per_s=1/4"))["rate_per_s"] == "0.25"
