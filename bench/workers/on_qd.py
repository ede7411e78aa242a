"""`qd worker` with its defaults, so with a line of log for each job."""

import os
import sys

from bench.workers import job
from qd_client import Client
from qd_client.worker import Job, Worker, enqueue

_URL = f"qd://127.0.0.1:{job.PORT}"


def mail(delivery: Job) -> None:
    job.handle(delivery.data)


async def mail_async(delivery: Job) -> None:
    job.handle(delivery.data)


worker = Worker("jobs")
worker.job("mail")(mail_async if "async" in job.LABEL else mail)

if __name__ == "__main__" and sys.argv[1] == "fill":
    with Client(_URL) as client:
        for data in job.all_data():
            enqueue(client, "jobs", "mail", data)
    job.report()
elif __name__ == "__main__":
    options = ["--concurrency", str(job.CONCURRENCY), "--url", _URL]
    os.execv(sys.executable, [sys.executable, "-m", "qd", "worker", "bench.workers.on_qd:worker", *options])
