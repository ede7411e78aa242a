import shlex

from django.core.management import call_command

from tests.support.environment import eventually
from tests.worker.processes import Processes, examples

HELD_MAIL = """
from django.core.mail.backends.console import EmailBackend
from tests.worker.processes import mark, wait_at

class Held(EmailBackend):
    def send_messages(self, messages):
        mark("sending")
        wait_at("sent")
        return super().send_messages(messages)
"""


def test_the_examples_run_in_a_new_project_whose_worker_is_killed(site, tmp_path):
    settings, tasks, commands, view = examples("django.md")
    migrate, work = (shlex.split(line)[2:] for line in commands.splitlines())
    call_command("startproject", "website", tmp_path)
    with open(tmp_path / "website/settings.py", "a") as file:
        file.write(settings)
        file.write('INSTALLED_APPS += ["accounts"]\nMAILERS = {"default": {"BACKEND": "accounts.Held"}}\n')
    (tmp_path / "accounts").mkdir()
    (tmp_path / "accounts/__init__.py").write_text(HELD_MAIL)
    (tmp_path / "accounts/tasks.py").write_text(tasks)
    site.client.configure("default", lease=1)

    with Processes(tmp_path) as processes:

        def manage(*arguments):
            environment = {"QD_URL": site.daemon.url, "DJANGO_SETTINGS_MODULE": "website.settings"}
            return processes.start("manage", *arguments, **environment)

        assert manage(*migrate).wait(60) == manage("shell", "-c", view).wait(60) == 0
        assert "READY" in processes.log
        first = manage(*work)
        processes.await_mark("sending")
        processes.kill(first)
        manage(*work)
        processes.await_mark("sending", times=2)
        processes.open("sent")
        [done] = eventually(lambda: site.client.peek("default", state="done"))
        assert (done.attempt, done.outcome) == (2, "acked")
        assert processes.log.count("Hello, ada.") == 1
