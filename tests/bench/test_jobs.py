"""The job workloads send what applications send, and their checks can fail."""

from collections import Counter
from contextlib import closing
from itertools import pairwise

import pytest

from bench.integrity import WrongAnswer, serial_of
from bench.servers import UsersQd
from bench.workloads import JOB_QUEUES, Workload
from tests.bench.tamperer import tampering

JOB, KEYED = (Workload(mode, mode, connections=16) for mode in ("job", "keyed"))
ALTERED = "1 lost, 0 doubled, 1 altered"
FAULTS = {
    "lost": (JOB, lambda args: args.update(delay_ms=3_600_000), "1 lost, 0 doubled, 0 altered"),
    "doubled": (JOB, lambda args: args.update(bodies=[args.pop("body")] * 2), "0 lost, 1 doubled, 0 altered"),
    "header changed": (JOB, lambda args: args["headers"].update(traceparent="0" * 55), ALTERED),
    "header dropped": (JOB, lambda args: args["headers"].pop("job-type"), ALTERED),
    "header added": (JOB, lambda args: args["headers"].update(more=""), ALTERED),
    "key dropped": (KEYED, lambda args: args.pop("key"), ALTERED),
    "group changed": (KEYED, lambda args: args.update(group="other"), ALTERED),
}


def test_keyed_jobs_carry_what_applications_send_and_leave_no_queue(daemon, generator):
    puts = []
    with tampering(daemon.port, puts.append, every=True) as url:
        assert generator.measure(UsersQd(url), KEYED, 0.2).messages
    assert {frozenset(put) for put in puts} == {
        frozenset(["queue", "body", "headers", "key", "group", "once"])
    }
    assert len({put["queue"] for put in puts}) == JOB_QUEUES
    assert (
        len({put["key"] for put in puts}) == len({put["headers"]["traceparent"] for put in puts}) == len(puts)
    )
    with daemon.client() as client:
        assert client.call("stats")["queues"] == 0


@pytest.mark.parametrize("fault", FAULTS)
def test_one_wrong_job_fails_the_run(daemon, generator, fault):
    workload, change, verdict = FAULTS[fault]
    with tampering(daemon.port, change) as url, pytest.raises(WrongAnswer, match=verdict):
        generator.measure(UsersQd(url), workload, 0.05)


def test_jobs_have_their_tenants_in_no_fixed_cycle(daemon, generator):
    puts = []
    with tampering(daemon.port, puts.append, every=True) as url:
        generator.measure(UsersQd(url), JOB, 0.05, tenants=5)
    tenants = [put["tenant"] for put in sorted(puts, key=lambda put: serial_of(put["body"]))]
    assert (len(set(tenants)), len(set(pairwise(tenants)))) == (5, 25)


@pytest.mark.parametrize("tenant", [None, "other"])
def test_one_job_with_the_wrong_tenant_fails_the_run(daemon, generator, tenant):
    with (
        tampering(daemon.port, lambda args: args.update(tenant=tenant)) as url,
        pytest.raises(WrongAnswer, match=ALTERED),
    ):
        generator.measure(UsersQd(url), JOB, 0.05, tenants=5)


@pytest.mark.parametrize(
    ("reverse", "verdict"), [(False, r" [1-9]\d* out of turn"), (True, r" [1-9]\d* out of order")]
)
def test_a_server_that_ignores_groups_fails_the_run(daemon, generator, reverse, verdict):
    groups, counts = {}, Counter()

    def hide(args):
        groups[serial_of(args["body"])] = args.pop("group")
        counts[args["queue"]] += 1
        args["priority"] = counts[args["queue"]] % 256 if reverse else 0

    def restore(message):
        message["group"] = groups[serial_of(message["body"])]

    with (
        tampering(daemon.port, hide, every=True, delivering=restore) as url,
        pytest.raises(WrongAnswer, match=verdict),
    ):
        generator.measure(UsersQd(url), KEYED, 0.05)


def test_redis_passes_both_and_fails_on_a_stray_job(redis, generator, tmp_path):
    with redis.turn(tmp_path):
        assert all(generator.measure(redis, workload, 0.1).messages for workload in (JOB, KEYED))
        with closing(redis.connect()) as driver, pytest.raises(WrongAnswer, match="0 doubled, 1 altered"):
            driver.spread(JOB_QUEUES)
            driver._redis.xadd(driver.others[3], {"b": bytes(256)})
            generator.run(redis, JOB, driver.queue, seconds=0.05)
