"""Dramatiq's threads, with its default middleware and prefetch."""

import signal
import sys

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from bench.workers import job

broker = RedisBroker(url=f"redis://127.0.0.1:{job.PORT}")  # type: ignore[no-untyped-call]
mail = dramatiq.actor(broker=broker)(job.handle)

if sys.argv[1] == "fill":
    for data in job.all_data():
        mail.send(data)
    job.report()
else:
    dramatiq.Worker(broker, worker_threads=job.CONCURRENCY).start()
    signal.pause()
