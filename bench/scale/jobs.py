"""The rate of job traffic that uses a feature, over that of plain jobs."""

from collections.abc import Callable, Iterator, Mapping

from bench.scale.rig import Finding, Rig
from bench.workloads import AT_THE_WIRE, JOB_QUEUES

_JOBS = next(workload for workload in AT_THE_WIRE if workload.name == "job-64")
_RUN_MS = 15_000
_PREFIX = "jobs"
QUEUES = [f"{_PREFIX}-{number}" for number in range(JOB_QUEUES)]


def _seconds(rig: Rig) -> float:
    return rig.scaled(_RUN_MS) / 1000


def job_rate(rig: Rig, **options: float) -> float:
    return rig.load.run(rig.daemon, _JOBS, _PREFIX, seconds=_seconds(rig), **options).rate


def against_plain_jobs(
    rig: Rig, plain: str, ways: Mapping[str, Callable[[Rig], float]], at_least: float
) -> Iterator[Finding]:
    """Each way runs in a new daemon and between two plain runs, so that drift favours neither."""

    def rate(way: Callable[[Rig], float]) -> float:
        with rig.another() as fresh:
            return way(fresh)

    before = rate(job_rate)
    yield Finding(f"jobs for {_seconds(rig):g} s, {plain}", before, "a second")
    for name, way in ways.items():
        its_rate, after = rate(way), rate(job_rate)
        yield Finding(f"{name} ÷ {plain}", 2 * its_rate / (before + after), at_least=at_least)
        before = after
