"""The operations on topics."""

from tests.model.agreement import page, refuse
from tests.model.operations import Operations
from tests.support.wire import Refused


def _matches(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(_matches(pattern[1:], words[at:]) for at in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and _matches(pattern[1:], words[1:])


class Publishing(Operations):
    def op_subscribe(self, reply, queue, topic, when_full="refuse"):
        subscriptions = self._made(queue).subscriptions
        subscriptions.setdefault(topic, {"skipped_total": 0})["when_full"] = when_full
        return {}

    def op_unsubscribe(self, reply, queue, topic):
        return {"removed": self._read(queue).subscriptions.pop(topic, None) is not None}

    def op_subscriptions(self, reply, queue=None, max=100):
        entries = [
            {"queue": name, "topic": pattern, **subscription}
            for name in sorted(self.queues)
            for pattern, subscription in sorted(self.queues[name].subscriptions.items())
            if queue in (None, name)
        ]
        return page("subscriptions", entries, max, reply)

    def _matching(self, queue, topic):
        subscriptions = self.queues[queue].subscriptions.items()
        return [it for pattern, it in subscriptions if _matches(pattern.split("."), topic.split("."))]

    def op_publish(self, reply, topic, must=True, **put):
        names = [name for name in sorted(self.queues) if self._matching(name, topic)]
        if must and not names:
            refuse("not_found")
        before, result = self._save(), {"queues": {}, "skipped": []}
        for name in names:
            seen = {"ids": reply["queues"][name]} if reply and name in reply["queues"] else None
            try:
                result["queues"][name] = self.op_put(seen, name, topic=topic, **put)["ids"]
            except Refused:
                if any(it["when_full"] == "refuse" for it in self._matching(name, topic)):
                    self._restore(before)
                    raise
                result["skipped"].append(name)
                count = len(put.get("bodies", put.get("messages", [put])))
                self.queues[name].publish_skipped_total += count
                for subscription in self._matching(name, topic):
                    subscription["skipped_total"] += count
        return result
