import pytest

from qd_client import Client, forward
from tests.support.environment import eventually


def fill(client, queue, count, first=0, width=1, **options):
    bodies = [f"{number:0{width}}" for number in range(first, first + count)]
    for start in range(0, count, 10_000):
        client.put_many(queue, bodies[start : start + 10_000], **options)
    return bodies


def drain(client, queue):
    bodies = []
    while messages := client.pop_many(queue, 10_000):
        bodies += [message.body for message in messages]
    return bodies


class _Death(Exception):
    pass


def die_before_the_ack(source, queue, destination, **options):
    """Leave a batch held at the source, with its first part stored at the destination."""

    def die(so_far):
        if so_far.moved:
            raise _Death

    with pytest.raises(_Death):
        forward(source, queue, destination, burst=True, on_progress=die, **options)
    assert source.stats(queue)["leased"]


def hold_a_batch(source, queue, link, start, **options):
    """Leave one held, of which nothing has arrived. Returns the run, which waits for the link."""
    count = source.length(queue)
    source.configure(queue, paused=True)
    running = start(source, queue, Client(link.url), **options)
    wait_until_idle(source, queue)
    link.refusing = True
    link.cut()
    source.configure(queue, paused=False)
    running.waits_for("the destination")
    assert source.stats(queue)["leased"] == count
    return running


def wait_until_idle(source, queue):
    eventually(lambda: source.stats(queue)["waiting"])
