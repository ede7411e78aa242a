"""Shorthand for tests of flows."""

from tests.protocol.helpers import HOUR, Queue, ids

MANY = 50
"""Rows enough for the harness's daemon to need several commits."""


def all_pages(link, op, **args):
    """The members that `flow` or `inputs` lists."""
    found = []
    while True:
        page = link.call(op, **args)
        found += page["messages"]
        if page["cursor"] is None:
            return found
        args["cursor"] = page["cursor"]


class Flow:
    """One flow, over any link. Its members go to the queue `work`, and its final steps to `final`."""

    def __init__(self, link, name="flow", work="work", final="final"):
        self.link, self.name = link, name
        self.work, self.final = Queue(link, work), Queue(link, final)

    def add(self, queue=None, body="b", **options):
        return Queue(self.link, queue or self.work.name).put(body, flow=self.name, **options)

    def add_final(self, **options):
        return self.add(self.final.name, after="flow", **options)

    def add_many(self, queue=None, count=MANY, **options):
        """Each has a row of its own."""
        return self.atomic(
            *(self.step(queue, headers={"n": str(number)}, **options) for number in range(count))
        )

    def add_dead(self, queue=None, **options):
        return Queue(self.link, queue or self.work.name).bury("b", flow=self.name, **options)

    def step(self, queue=None, **options):
        """A put for `atomic`."""
        return ["put", {"queue": queue or self.work.name, "body": "b", "flow": self.name} | options]

    def atomic(self, *ops):
        """The ids of each put, one list after the other."""
        return [it for result in self.link.call("atomic", ops=ops)["results"] for it in result.get("ids", ())]

    def run(self, queue=None, most=10_000):
        """Pop what is ready, and return the ids."""
        return ids(self.link.call("pop", queue=queue or self.work.name, max=most))

    def ack(self, queue=None, result=None):
        source = Queue(self.link, queue or self.work.name)
        source.settle("ack", source.take(), result=result)

    def read(self, **args):
        return self.link.call("flow", name=self.name, **args)

    def summary(self):
        """The status, and the counts that are not zero."""
        found = self.read()
        counts = {state: count for state, count in found["counts"].items() if count}
        assert counts.pop("total") == sum(counts.values())
        return found["status"], counts

    def members(self, **args):
        return all_pages(self.link, "flow", name=self.name, **{"max": 100} | args)

    def member(self, message_id):
        [found] = [it for it in self.members() if it["id"] == message_id]
        return found

    def fate(self, message_id):
        """Its outcome, or until it has one its state."""
        found = self.member(message_id)
        return found.get("outcome", found["state"])

    def inputs(self, message_id, queue=None, **args):
        return all_pages(self.link, "inputs", queue=queue or self.final.name, id=message_id, **args)

    def cancel(self, **args):
        return self.link.call("cancel_flow", name=self.name, **args)["count"]

    def watch(self, wait_ms=HOUR):
        """Leave a `flow` waiting, and return its tag."""
        tag = self.link.send("flow", name=self.name, wait_ms=wait_ms)
        self.link.call("ping")
        return tag


def ack_of(taken, **options):
    """An ack for `atomic`."""
    return ["ack", {"lease": taken["lease"], "all": True} | options]


def ids_of(members):
    return [member["id"] for member in members]
