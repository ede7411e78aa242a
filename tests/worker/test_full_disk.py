from qd_client import Client
from tests.client.full_disk import FillableDaemon
from tests.worker.processes import counts


def test_a_burst_drains_a_full_disk_past_a_job_that_fails(tmp_path, processes):
    with FillableDaemon(tmp_path) as daemon, Client(daemon.url) as client:
        client.configure("jobs", max_attempts=1)
        client.put_many("jobs", ["bad", "good", "good", "good"])
        daemon.fill()
        flags = ("--url", daemon.url, "--burst", "--concurrency=2", "--lease=2s")
        worker = processes.start("qd", "worker", *flags, "jobs", "--", "grep", "-q", "good")

        assert worker.wait(30) == 0
        assert counts(client, "jobs") == {"dead": 1}
        assert daemon.refused_takes() > 1
        assert processes.log.count("cannot take") == processes.log.count("could not settle") == 1
