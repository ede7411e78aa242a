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

django.setup()
if urls := getattr(settings, "ROOT_URLCONF", None):
    import_module(urls)  # Tasks and receivers that only views import are then known here too.
import_task_modules()
if logging.lastResort:  # It is the worker's default handler, and the worker has its own line for each job.
    logging.lastResort.addFilter(lambda record: record.name != "django.tasks")

_alias, _queues, _worker_id = json.loads(os.environ[SERVED_VARIABLE])
worker = Runner(cast(Backend, task_backends[_alias]), _worker_id).worker(_queues)
