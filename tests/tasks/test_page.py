import shlex

from tests.worker.processes import examples


def test_every_example_of_the_tasks_page(qd_daemon, processes, start):
    app, first, second, shell = examples("tasks.md")
    for name, code in ("photos", app), ("first", first), ("second", second):
        (processes.directory / f"{name}.py").write_text(code)
    start("photos:worker")

    for line in "first", "second", shell:
        assert processes.start(*shlex.split(line), QD_URL=qd_daemon.url).wait(60) == 0

    assert '{"photo":"0b8e5c1e-6d0f-4c55-9d3a-2f1f6f0c9a11","width":200,"png":"iVBORw=="}' in processes.log
