"""What the tests of declared schedules share."""

import asyncio
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from qd_client.worker import Worker

YEARLY = "0 3 1 1 *"
DAY = 86_400


def application(*queues, module="shop", name=None, **handlers):
    """A `Worker` made in that module, with a handler for each keyword, whose value has its options."""
    worker = eval("Worker(*queues, name=name)", {"__name__": module, "Worker": Worker}, locals())
    for type, options in handlers.items():
        worker.job(type, **options)(lambda job: None)
    return worker


def deploy(client, *queues, **code):
    application(*queues, **code).run(client, burst=True)


@contextmanager
def serving(worker, client):
    """Run `worker.serve` on another thread."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(worker.serve(client))
    thread = threading.Thread(target=loop.run_until_complete, args=(asyncio.wait([task]),))
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


def stored(client):
    return {(it["queue"], it["name"]): it for it in client.schedules()}


def commands_in(text):
    return re.findall(r"run: (qd schedule .*)", text)


def run_in_shell(line, **environment):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-c", line], env={"PATH": path, **environment}, check=True, timeout=60)
