import shlex

from tests.celery_results.test_worker import QUICK
from tests.support.environment import eventually
from tests.worker.processes import Processes, examples


def test_the_chord_of_the_page_outlives_a_worker_that_is_killed_in_mid_task(qd_daemon, qd_client, tmp_path):
    tasks, worker, producer = examples("celery-results.md")
    (tmp_path / "tasks.py").write_text(tasks)
    (tmp_path / "producer.py").write_text(producer)
    qd_client.configure("celery", lease=1)
    with Processes(tmp_path) as processes:
        first = processes.start(*shlex.split(worker), *QUICK, QD_URL=qd_daemon.url)
        waiting = processes.start("producer", QD_URL=qd_daemon.url)
        processes.await_log("COUNTING {'text': ")
        processes.kill(first)
        assert qd_client.stats("celery")["done_total"] < 2

        processes.start(*shlex.split(worker), *QUICK, QD_URL=qd_daemon.url)
        assert waiting.wait(90) == 0
        assert {"SUCCESS 2", "SUCCESS 3", "SUCCESS 5", "5"} <= set(processes.log.splitlines())
        eventually(lambda: qd_client.stats("celery")["done_total"] == 3)
        assert qd_client.stats("celery")["put_total"] == 3
