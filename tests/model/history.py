"""The done messages of one queue."""

from tests.model.message import size


def _bytes(messages):
    return size(part for message in messages for part in (message.body, message.result or b""))


class History:
    def __init__(self):
        self.messages = []  # by their end
        self.unordered = []  # for each timer that rang since the daemon was asked, the ids that it ended
        self._lapsed_bytes = 0  # since then

    def bytes(self):
        return _bytes(self.messages)

    def _outside_flows(self):
        return [message for message in self.messages if not message.flow]

    def _is_over(self, budget):
        return 0 < budget < _bytes(self._outside_flows()) and len(self._outside_flows()) > 1

    def lapse_early(self, count):
        """The oldest go. If there are only members of flows, the latest, as long as they have no result."""
        for message in (self._outside_flows() or self.messages[::-1])[:count]:
            assert not message.flow or message.result is None, f"{message.id} was given up with its result"
            self.messages.remove(message)

    def lapse(self, wall, budget):
        if not self.messages:
            return
        lapsed = [it for it in self._outside_flows() if not it.keep_ms or it.ended_at_ms + it.keep_ms <= wall]
        for message in lapsed:
            self.messages.remove(message)
        if self.unordered:
            # Which go early depends on the order.
            self._lapsed_bytes += _bytes(lapsed)
            return
        while self._is_over(budget):
            self.lapse_early(1)

    def adopt_order(self, seen, budget):
        """Timers that ring together may do so in any order. `seen` has the daemon's ids, oldest first."""
        by_id = {message.id: message for message in self.messages}
        assert set(seen) <= set(by_id), f"done messages {seen}, of which only {list(by_id)} can be"
        by_timers = {number for ids in self.unordered for number in ids}
        earlier = [number for number in by_id if number not in by_timers]
        gone = [number for number in by_id if number not in seen]
        assert not any(by_id[number].flow for number in gone), f"members among {gone} lapsed"
        # The oldest go first, but members stay.
        for order in seen, [number for number in gone + seen if not by_id[number].flow]:
            for ids in (earlier, *self.unordered):
                assert [it for it in order if it in ids] == [it for it in ids if it in order], (
                    f"{ids} in {seen}"
                )
            first = [number for number in earlier if number in order]
            assert order[: len(first)] == first, f"done messages {seen}, after {earlier}"
        self.messages = [by_id[number] for number in seen]
        if gone:
            last_to_go = [number for number in gone if number in by_timers] or gone[-1:]
            most = (
                _bytes(self._outside_flows())
                + self._lapsed_bytes
                + max(_bytes([by_id[it]]) for it in last_to_go)
            )
            assert 0 < budget < most, f"done messages {gone} lapsed early, within their budget"
        assert not self._is_over(budget), f"done messages {seen} are over their budget"
        self.unordered, self._lapsed_bytes = [], 0
