"""Taskiq on Redis Streams, the one of its Redis brokers that acknowledges. It reads ahead."""

import asyncio
import sys
from typing import Any

from taskiq.api import run_receiver_task
from taskiq_redis import RedisStreamBroker

from bench.workers import job

broker = RedisStreamBroker(f"redis://127.0.0.1:{job.PORT}", consumer_id="0")


@broker.task(task_name="mail")
async def mail(data: dict[str, Any]) -> None:
    job.handle(data)


async def main() -> None:
    await broker.startup()
    if sys.argv[1] == "fill":
        for data in job.all_data():
            await mail.kiq(data)
        job.report()
    else:
        await run_receiver_task(broker, max_async_tasks=job.CONCURRENCY)


asyncio.run(main())
