import re
import shlex
from datetime import timedelta
from zoneinfo import ZoneInfo

from playwright.sync_api import expect, sync_playwright

from tests.dashboard.helpers import launch
from tests.support.environment import eventually
from tests.worker.processes import examples


def test_the_progress_bar_fills_and_shows_the_result_or_a_failure(qd_daemon, qd_client, processes, start):
    (code,) = [it for it in examples("guide.md") if "<progress" in it]
    (processes.directory / "export.py").write_text(code)
    processes.start("export", 0, QD_URL=qd_daemon.url)
    url = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+/", processes.log))[0]

    with sync_playwright() as playwright:
        page, faults = launch(playwright).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(url)
        button, output = page.get_by_role("button"), page.get_by_role("status")

        button.click()
        expect(output).to_have_text("Waiting", timeout=30_000)
        qd_client.cancel("exports", qd_client.peek("exports")[0].id)
        expect(output).to_have_text("The export failed", timeout=30_000)

        start("export:worker")
        button.click()
        page.wait_for_function("bar.value > 0 && bar.value < 1 && output.textContent == 'Working'")
        expect(output).to_have_text("Exported 300 rows", timeout=30_000)
        assert page.evaluate("bar.value") == 1
        expect(button).to_be_enabled()
    assert faults == []


def test_the_nightly_job_is_registered_and_closes_the_day_before_its_time(qd_daemon, qd_client, processes):
    code, commands = [it for it in examples("guide.md") if "close-day" in it]
    (processes.directory / "billing.py").write_text(code)
    for line in commands.splitlines():
        assert processes.start(*shlex.split(line), QD_URL=qd_daemon.url).wait(60) == 0

    (schedule,) = qd_client.schedules("billing")
    assert (schedule["cron"], schedule["tz"]) == ("30 2 * * *", "Europe/Berlin")
    job = qd_client.get("billing", schedule["last_id"])
    yesterday = job.due_at.astimezone(ZoneInfo("Europe/Berlin")).date() - timedelta(days=1)
    assert job.result == f'"closed {yesterday}"'
