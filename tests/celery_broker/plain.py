"""kombu without Celery."""

from qd_client.celery._lifetimes import Lifetimes


def drain(connection, timeout):
    try:
        connection.drain_events(timeout=timeout)
    except TimeoutError:
        return False
    return True


def emptied(queue):
    """The payloads that a bound queue held."""
    return [message.payload for message in iter(lambda: queue.get(no_ack=True), None)]


def declared(connection, *queues):
    bound = [queue(connection.default_channel) for queue in queues]
    for queue in bound:
        queue.declare()
    return bound


def lapse(client, prefix):
    """Sweep as if the time of every temporary queue had run out, and then its notice."""
    for _ in range(2):
        for row in list(client.scan(f"{prefix}celery.temporary")):
            client.reschedule(row.queue, row.id, delay=0)
        Lifetimes(client, prefix).sweep(3_600_000)
