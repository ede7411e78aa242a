"""What a publish costs among very many subscriptions, against few of them and against plain puts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from bench.integrity import Ledger, WrongAnswer, serial_of
from bench.scale.application import MOST, headers_of, noise
from bench.scale.pipeline import Cost, Fields, pipeline
from bench.scale.rig import Finding, Rig, expect
from bench.workloads import BODY_BYTES

_BYSTANDERS = 10_000
_WIDTHS = 1, 10, 100
_SLICES = 10
_COPIES_IN_A_SLICE = 6_000
_LITERAL = "orders.{}.latest.paid"
_PATTERNS = _LITERAL, "orders.{}.*.paid", "orders.{}.#", "*.{}.*.paid", "#.{}.*.paid", "#.{}.#"


def _shop(number: int) -> str:
    return f"shop-{noise(number, 12)}"


class Audience:
    """For each kind of pattern, a shop whose events go to `width` queues. The shops take turns."""

    def __init__(self, rig: Rig, width: int, subscribed: bool = True) -> None:
        self.rig, self._subscribed = rig, subscribed
        self._shops = [f"{_shop(kind)}-{width}" for kind in range(len(_PATTERNS))]
        self.queues = [[f"{shop}-{number}" for number in range(width)] for shop in self._shops]
        self._ledger = Ledger(BODY_BYTES)
        self._sent: list[bytes] = []
        subscriptions = [
            {"queue": queue, "topic": pattern.format(shop)}
            for pattern, shop, queues in zip(_PATTERNS, self._shops, self.queues, strict=True)
            for queue in queues
        ]
        pipeline(rig, "subscribe", subscriptions if subscribed else [])

    def send(self, count: int) -> Cost:
        """That many events: a publish for each or, without subscriptions, a put for each copy."""
        bodies = self._ledger.issue(count)
        self._sent += bodies
        if self._subscribed:
            return pipeline(self.rig, "publish", map(self._message, bodies))
        puts = (
            self._message(body) | {"queue": queue}
            for body in bodies
            for queue in self.queues[serial_of(body) % len(_PATTERNS)]
        )
        return pipeline(self.rig, "put", puts)

    def verify(self) -> None:
        """Each queue holds just its shop's events, in order, and no other holds any. This deletes them."""
        found = defaultdict[str, list[Fields]](list)

        def receive(popped: Fields) -> None:
            for it in popped["messages"]:
                found[popped["queue"]].append(
                    {key: it[key] for key in it.keys() & {"body", "headers", "topic"}}
                )

        every = [{"queue": queue} for queues in self.queues for queue in queues]
        rounds = len(self._sent) // len(_PATTERNS) // MOST + 1
        pipeline(self.rig, "pop", [queue | {"max": MOST} for queue in every] * rounds, receive)
        for kind, queues in enumerate(self.queues):
            wanted = list(map(self._message, self._sent[kind :: len(_PATTERNS)]))
            if wrong := [queue for queue in queues if found[queue] != wanted]:
                raise WrongAnswer(f"{wrong[0]} does not hold just the {len(wanted)} events of its shop")
        expect("messages in other queues", self.rig.call("stats")["ready"], 0)
        pipeline(self.rig, "delete", every)

    def _message(self, body: bytes) -> Fields:
        serial = serial_of(body)
        message = {"body": body, "headers": headers_of(serial)}
        if not self._subscribed:
            return message
        kind = serial % len(_PATTERNS)
        # A topic recurs only where a literal pattern needs that, so remembering its matches gains nothing.
        order = "latest" if _PATTERNS[kind] == _LITERAL else serial
        return message | {"topic": f"orders.{self._shops[kind]}.{order}.paid"}


def _cpu_us_for_an_event(audiences: Sequence[Audience], events: int, slices: int) -> list[float]:
    """The daemons alternate, so that drift favours none. The first slice only warms them up."""
    costs = [Cost() for _ in audiences]
    for number in range(1 + slices):
        for index, audience in enumerate(audiences):
            with ExitStack() as others:
                for other in audiences:
                    if other is not audience:
                        others.enter_context(other.rig.frozen())
                cost = audience.send(events)
            costs[index] += cost if number else Cost()
    return [cost.cpu_s * 1e6 / (events * slices) for cost in costs]


def publishing(rig: Rig) -> Iterator[Finding]:
    """The bystanders have patterns of the same kinds, which miss by the shop alone, and a queue each."""
    count, empty = rig.scaled(_BYSTANDERS), rig.rss()
    bystanders = (
        {"queue": f"bystander-{number}", "topic": _PATTERNS[number % len(_PATTERNS)].format(_shop(number))}
        for number in range(count)
    )
    pipeline(rig, "subscribe", bystanders)
    expect("subscriptions", rig.call("stats")["subscriptions"], count)
    yield Finding(
        f"memory for each of {count:,} subscriptions and its queue", (rig.rss() - empty) / count, "bytes"
    )
    rig.call("compact")  # so that no checkpoint is owed for the setting up
    with rig.another() as small, rig.another() as bare:
        for width in _WIDTHS:
            audiences = Audience(small, width), Audience(rig, width), Audience(bare, width, subscribed=False)
            events = max(rig.scaled(_COPIES_IN_A_SLICE) // width, len(_PATTERNS))
            few, many, plain = _cpu_us_for_an_event(audiences, events, max(rig.scaled(_SLICES), 1))
            for audience in audiences:
                audience.verify()
            own = width * len(_PATTERNS)
            yield Finding(f"CPU for a publish that matches {width} of {own} subscriptions", few, "µs")
            yield Finding(f"with {count:,} more ÷ without them", many / few, at_most=2)
            yield Finding("with them ÷ a plain put for each copy", many / plain)
