"""What a worker says of schedules that its code does not declare."""

import pytest

from qd_client.worker import job_headers
from tests.worker.scheduled import DAY, commands_in, deploy, run_in_shell, stored

DAILY = {"every": DAY}
REMOVE = "qd schedule rm reports worker:report"


@pytest.mark.parametrize(
    ("queues", "code"),
    [
        pytest.param(["reports", "mail"], {"report": {}}, id="its timing is removed"),
        pytest.param(["reports", "mail"], {"other": {}}, id="its handler is removed"),
        pytest.param(["reports", "mail"], {"summary": DAILY}, id="its handler is renamed"),
        pytest.param(["mail"], {"other": {}}, id="its queue and handler are removed"),
        pytest.param(["summaries"], {"report": DAILY}, id="all queues are renamed"),
        pytest.param(["mail", "reports"], {"report": DAILY}, id="it moves to another queue"),
        pytest.param(["reports"], {"report": {}, "module": "moved"}, id="the code moves too"),
        pytest.param(["reports"], {"report": {}, "name": "shop"}, id="the worker gains a name"),
    ],
)
def test_one_that_is_no_longer_declared_is_reported_and_stays(client, caplog, queues, code):
    deploy(client, "reports", "mail", report=DAILY)
    before = stored(client)
    deploy(client, *queues, **code)
    assert commands_in(caplog.text) == [REMOVE]
    assert stored(client).items() >= before.items()


def test_a_named_worker_knows_its_schedules_when_all_else_has_changed(client, caplog):
    deploy(client, "reports", name="shop", report=DAILY)
    deploy(client, "new", name="shop", module="moved", other={})
    assert commands_in(caplog.text) == [REMOVE]


@pytest.mark.parametrize(
    ("queue", "code"),
    [
        pytest.param("other", {"cleanup": DAILY}, id="a module of the same name"),
        pytest.param("other", {"report": DAILY, "module": "blog"}, id="a handler of the same name"),
        pytest.param("reports", {"cleanup": DAILY, "module": "blog"}, id="the same queue"),
        pytest.param("staging", {"report": DAILY, "name": "staging"}, id="the same code, named"),
    ],
)
def test_those_of_another_application_are_not_reported(client, caplog, queue, code):
    deploy(client, queue, **code)
    deploy(client, "reports", report=DAILY)
    assert len(stored(client)) == 2
    assert not commands_in(caplog.text)


def test_those_added_by_hand_are_not_reported(client, caplog):
    client.schedule("reports", "report", "null", every=DAY, headers=job_headers("report"))
    for number, owner in enumerate(["", "ada", "[]", '{"module":"shop","queues":5}', "[" * 60_000]):
        client.schedule("reports", f"worker:{number}", every=DAY, headers={"declared-by": owner})
    deploy(client, "reports", report={})
    assert not commands_in(caplog.text)


def test_the_workers_of_one_module_do_not_report_each_other(client, caplog):
    module = {"__name__": "shop"}
    exec("from qd_client.worker import Worker; mail, sms = Worker('mail'), Worker('sms')", module)
    for name in "mail", "sms":
        module[name].job("cleanup", every=DAY)(print)
    for name in "mail", "sms", "mail":
        module[name].run(client, burst=True)
    assert len(stored(client)) == 2
    assert not commands_in(caplog.text)


def test_the_command_removes_that_schedule_whatever_its_names(qd_daemon, qd_client, caplog):
    queue = "-it's $HOME"
    deploy(qd_client, queue, kept=DAILY, **{"a\N{NO-BREAK SPACE}'b\\ `c` é": DAILY})
    deploy(qd_client, queue, kept=DAILY)
    (command,) = commands_in(caplog.text)
    assert command.isprintable()
    run_in_shell(command, QD_URL=qd_daemon.url)
    assert list(stored(qd_client)) == [(queue, "worker:kept")]
