"""What Celery's worker does only for brokers that it knows by name."""

from typing import Any

from celery import bootsteps, signals
from celery.worker import state


class _Tasks(bootsteps.StartStopStep):  # type: ignore[misc]
    """Tells the channel that it serves a worker, before it consumes."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, consumer: Any) -> None:
        consumer.task_consumer.channel.runs_tasks = True


class _TasksWithoutPrefetch(_Tasks):
    def start(self, consumer: Any) -> None:
        def free_slots() -> int:
            slots = getattr(consumer.controller, "max_concurrency", None) or consumer.pool.num_processes
            return int(slots) - len(state.reserved_requests)

        super().start(consumer)
        consumer.task_consumer.channel.free_slots = free_slots


def adapt_workers(driver_type: str) -> None:
    def adapt(sender: Any, **_: Any) -> None:
        from celery.worker.consumer import Gossip, Mingle  # Slow to load, and of no use to a producer.

        app = sender.app
        with app.connection_for_read() as connection:
            if connection.transport.driver_type != driver_type:
                return
        for step in Gossip, Mingle:
            step.compatible_transports.add(driver_type)
        if app.conf.get("worker_disable_prefetch"):
            app.conf.worker_disable_prefetch = False  # Or Celery would log that it ignores the setting.
            app.steps["consumer"].add(_TasksWithoutPrefetch)
        else:
            app.steps["consumer"].add(_Tasks)

    signals.worker_init.connect(adapt, weak=False)
