import shlex

from tests.worker.processes import Processes, examples


def test_the_example_of_the_celery_page_outlives_a_worker_killed_in_mid_task(qd_daemon, qd_client, tmp_path):
    tasks, worker, producer = examples("celery.md")
    (tmp_path / "tasks.py").write_text(tasks)
    (tmp_path / "producer.py").write_text(producer)
    qd_client.configure("celery", lease=1)
    with Processes(tmp_path) as processes:
        first = processes.start(*shlex.split(worker), QD_URL=qd_daemon.url)
        waiting = processes.start("producer", QD_URL=qd_daemon.url)
        processes.await_log("adding")
        processes.kill(first)
        processes.start(*shlex.split(worker), QD_URL=qd_daemon.url)

        assert waiting.wait(90) == 0
        assert "5" in processes.log.splitlines()
        assert processes.log.count("adding") == 2
