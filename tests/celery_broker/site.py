"""A Celery app and its workers."""

import contextlib
import json

from kombu import pools

from qd_client import Client
from qd_client.celery._address import one_url
from tests.celery_broker.app import make_app
from tests.worker.processes import Processes


class Site:
    """One Celery app: its producer in this process, and its workers in others."""

    def __init__(self, url, processes, **settings):
        self.url, self.processes, self.settings = url, processes, settings
        self.app = make_app(url, **settings)
        self.client = Client(one_url(url))

    def celery(self, *arguments, **settings):
        environment = {"BROKER": self.url, "SETTINGS": json.dumps(self.settings | settings)}
        return self.processes.start("celery", "-A", "tests.celery_broker.app:app", *arguments, **environment)

    def worker(self, *flags, mingle=False, **settings):
        flags = flags if mingle else ("--without-mingle", *flags)  # It waits for a second.
        return self.celery("worker", "--loglevel=info", "--concurrency=2", *flags, **settings)

    def send(self, task, *arguments, **options):
        return self.app.send_task(task, arguments, **options)

    def close(self):
        with contextlib.suppress(AttributeError):
            self.app.backend.result_consumer.stop()
        self.app.pool.force_close_all(close_pool=False)
        for group in pools.connections, pools.producers:  # Or the next app at this address waits on them.
            with contextlib.suppress(KeyError):
                del group[self.app.pool.connection]
        self.app.close()
        self.client.close()


@contextlib.contextmanager
def open_site(url, directory, **settings):
    with Processes(directory) as processes, contextlib.closing(Site(url, processes, **settings)) as site:
        yield site
