"""kombu without Celery."""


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
