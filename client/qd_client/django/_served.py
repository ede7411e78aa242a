"""What each child of `manage.py qd_worker` imports. The command tells it the rest in one variable."""

import json
import logging
import os
from importlib import import_module
from typing import cast

import django
from django.conf import settings
from django.tasks import task_backends

from qd_client.django._backend import Backend
from qd_client.django._finding import import_task_modules
from qd_client.django._running import Runner
from qd_client.django.management.commands.qd_worker import SERVED_VARIABLE

for database in settings.DATABASES.values():
    database["CONN_HEALTH_CHECKS"] = True  # A connection that died while idle would fail a task for good.
django.setup()
if urls := getattr(settings, "ROOT_URLCONF", None):
    import_module(urls)  # Tasks and receivers that only views import are then known here too.
import_task_modules()

# The worker has its own line for each task, so its default handler and Django's need none.
_defaults = [logging.lastResort]
if "django" not in (settings.LOGGING or {}).get("loggers", ()):
    _defaults += [it for it in logging.getLogger("django").handlers if it.name == "console"]
for handler in filter(None, _defaults):
    handler.addFilter(lambda record: record.name != "django.tasks")

_alias, _queues, _worker_id = json.loads(os.environ[SERVED_VARIABLE])
worker = Runner(cast(Backend, task_backends[_alias]), _worker_id).worker(_queues)
