"""A Celery app and its workers."""

import contextlib
import json

from qd_client import Client
from tests.celery_broker.app import make_app
from tests.worker.processes import Processes


class Site:
    """One Celery app: its producer in this process, and its workers in others."""

    def __init__(self, url, processes, **settings):
        self.url, self.processes, self.settings = url, processes, settings
        self.app = make_app(url, **settings)
        self.client = Client(url)

    def celery(self, *arguments, **settings):
        environment = {"BROKER": self.url, "SETTINGS": json.dumps(self.settings | settings)}
        return self.processes.start("celery", "-A", "tests.celery_broker.app:app", *arguments, **environment)

    def worker(self, *flags, **settings):
        return self.celery("worker", "--loglevel=info", "--concurrency=2", *flags, **settings)

    def send(self, task, *arguments, **options):
        return self.app.send_task(task, arguments, **options)

    def close(self):
        with contextlib.suppress(AttributeError):
            self.app.backend.result_consumer.stop()
        self.app.pool.force_close_all(close_pool=False)
        self.app.close()
        self.client.close()


@contextlib.contextmanager
def open_site(url, directory, **settings):
    with Processes(directory) as processes, contextlib.closing(Site(url, processes, **settings)) as site:
        yield site
