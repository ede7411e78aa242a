import shlex

from qd.cli.worker import worker
from qd_client.worker import enqueue
from tests.worker.processes import ROOT, counts, examples


def test_every_example_of_the_worker_page(qd_daemon, qd_client, processes):
    app, producer, run, _, run_program = examples("worker.md")  # test_docs.py runs the fourth.
    (processes.directory / "app.py").write_text(app)
    (processes.directory / "producer.py").write_text(producer)

    for line in ["producer", *(run + run_program).splitlines()]:
        assert processes.start(*shlex.split(line), QD_URL=qd_daemon.url).wait(30) == 0

    for words in ("deleted user 7", "mailed ada@example.com", "HELLO"):
        assert words in processes.log
    assert counts(qd_client, "jobs") == counts(qd_client, "words") == {}


def test_every_example_of_the_hooks_page(qd_daemon, qd_client, processes):
    app, tests = examples("worker-hooks.md")
    (processes.directory / "app.py").write_text(app)
    (processes.directory / "test_app.py").write_text(tests)
    assert processes.start("pytest", "-p", "no:cacheprovider", "test_app.py").wait(60) == 0
    assert "2 passed" in processes.log

    enqueue(qd_client, "jobs", "invert", 8, headers={"trace-id": "t2"})
    assert processes.start("qd", "worker", "app:worker", "--burst", QD_URL=qd_daemon.url).wait(30) == 0
    assert "t2 0.125\nleft invert\n" in processes.log


def test_the_operations_page_lists_every_option():
    page = (ROOT / "docs" / "worker-operations.md").read_text()
    options = {name for parameter in worker.params for name in parameter.opts if name.startswith("--")}
    assert {name for name in options if f"`{name}" not in page} <= {"--verbose"}
