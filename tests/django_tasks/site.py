"""The project in `project/`, with a daemon, SQLite as `default` and PostgreSQL as `pg`."""

import json
import os
import shutil
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest import mock

import django
from django.apps import apps
from django.core.management import call_command
from django.db import connections

from qd.testing import Daemon
from qd_client import Client
from qd_client.django import _options
from tests.support.environment import eventually, missing
from tests.support.postgres import PASSWORD, Cluster, find_programs
from tests.worker.processes import Processes

PROJECT = Path(__file__).with_name("project")


class Site:
    def __init__(self, folder, daemon, client, cluster):
        self.folder, self.daemon, self.client, self.cluster = folder, daemon, client, cluster
        sqlite = {"ENGINE": "django.db.backends.sqlite3"}
        self.databases = {
            "default": sqlite | {"NAME": str(folder / "db"), "OPTIONS": {"timeout": 30}},
            "legacy": sqlite | {"NAME": str(folder / "never-migrated")},
        }
        if cluster:
            where = {"HOST": "127.0.0.1", "PORT": cluster.port, "NAME": "postgres"}
            login = {"USER": "qd", "PASSWORD": PASSWORD, "CONN_MAX_AGE": None}
            self.databases["pg"] = {"ENGINE": "django.db.backends.postgresql", **where, **login}

    @classmethod
    @contextmanager
    def opened(cls, folder):
        with ExitStack() as stack:
            daemon = stack.enter_context(Daemon(folder / "data", "--max-body", "100kB"))
            cluster = find_programs() and stack.enter_context(closing(Cluster.primary()))
            site = cls(folder, daemon, stack.enter_context(Client(daemon.url)), cluster)
            sys.path.append(str(PROJECT))
            with mock.patch.dict(os.environ, site.environment()):
                django.setup()
                for alias in site.migrated:
                    call_command("migrate", database=alias, run_syncdb=True, verbosity=0)
            stack.callback(connections.close_all)
            yield site

    @property
    def migrated(self):
        return [alias for alias in self.databases if alias != "legacy"]

    def require(self, alias):
        return alias if alias in self.databases else missing("PostgreSQL")

    def environment(self, **settings):
        return {
            "DJANGO_SETTINGS_MODULE": "shop.settings",
            "SHOP_SETTINGS": json.dumps({"DATABASES": self.databases} | settings),
            "QD_URL": self.daemon.url,
        }

    @contextmanager
    def for_one_test(self):
        from django.tasks import task_backends

        (marks := self.folder / "marks").mkdir()
        variables = mock.patch.dict(os.environ, self.environment(), MARKS=str(marks))
        try:
            with variables, Processes(marks) as self.processes:
                yield
        finally:
            shutil.rmtree(marks)
            for queue in self.client.queues():
                self.client.delete(queue["name"])
            for alias in self.migrated:
                for model in apps.get_models():
                    model.objects.using(alias).all().delete()
            _options._clients.cache_clear()  # Senders remember an outage.
            for backend in task_backends.all(initialized_only=True):
                del task_backends[backend.alias]

    @contextmanager
    def without_daemon(self):
        self.daemon.kill()
        try:
            yield
        finally:
            self.daemon.start()

    def manage(self, *arguments, **settings):
        return self.processes.start("manage", *arguments, cwd=PROJECT, **self.environment(**settings))

    def burst(self, *arguments, **settings):
        assert self.manage("qd_worker", "--burst", *arguments, **settings).wait(60) == 0

    def rows(self, database):
        return apps.get_model("qd", "OutboxRow").objects.using(database).order_by("id")

    def queued(self, queue="default"):
        """The first argument of each ready task."""
        return [it.json()["args"][0] for it in self.client.peek(queue, 1000)]


def finished(result):
    eventually(lambda: result.refresh() or result.is_finished)
    return result
