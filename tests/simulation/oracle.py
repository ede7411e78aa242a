"""What the daemon must hold: the model, after a prefix of the requests that includes every answered one."""

from collections import Counter

import msgpack

from tests.model.agreement import outcome
from tests.model.model import ALL, Client, Model
from tests.model.queue import STATES
from tests.model.settling import FORGET
from tests.model.verify import listings_of_flows, verify, worth_getting
from tests.simulation.process import EARLY_LAPSE, Request, result_of
from tests.simulation.relay import events_of_forwarding

_WAYS_OUT = {"ack", "pop", "release", "extend", "purge", "delete", "compact"}
_WAYS_OUT |= {"unschedule", "unsubscribe", "cancel_flow"}


def _is_way_out(op, args):
    may_split = op == "purge" and "ids" in args
    return "result" not in args and op in _WAYS_OUT and not may_split


class Oracle:
    def __init__(self, time):
        self._time, self.model = time, Model(time.wall_ms)
        self.disk_may_be_full, self._stepped_to = False, time.wall_ms
        self.counts = Counter()

    def follow(self, requests):
        """Compare each reply with the model's."""
        for request in requests:
            op, args = request.op, request.args
            assert self.disk_may_be_full or not request.lost_its_error, "an error was given up for no reason"
            reply = request.reply or msgpack.unpackb(msgpack.packb(request.unsent_reply))
            self.model.caller, self.model.lag = request.caller, request.lag
            if self.model.sources and not (reply and reply[0]):
                self.counts.update(events_of_forwarding(self.model, op, args, request.met_full_disk))
            if op == EARLY_LAPSE:
                assert self.disk_may_be_full, "done messages were given up for no reason"
                self.model.lapse_early(**args)
            elif op == FORGET:
                assert self.disk_may_be_full or not args["for_room"], "a flow was given up for no reason"
                self.model.apply(op, args)
            elif op == "get" and "wait_ms" in args:
                self._begin_wait(request)
            elif reply is None:
                # It took effect, and the crash came while its bodies were being read.
                outcome(self.model.apply, op, args, request.delivery)
            elif not self._refused_for_room(op, args, actual := outcome(result_of, reply), request.logged):
                self.model.compare(op, args, actual)
            self.model.lag = None
            for waiting in self.model.waits.keys() & request.answered_next:
                self.model.cut_wait_short(waiting)
        for request in list(self.model.waits):
            self.model.end_wait(request, outcome(result_of, request.reply))
        for client in self.model.clients.values():
            client.outcomes = {seq: first for seq, first in client.outcomes.items() if seq >= client.floor}

    def _begin_wait(self, request):
        if request.reply:
            self.model.begin_wait(request, **request.args)

    def _refused_for_room(self, op, args, actual, logged):
        """The model has no disk."""
        if actual.get("refused") != "disk_full":
            return False
        if "once" in args:
            name, seq, floor = args["once"]
            client = self.model.clients.setdefault(name, Client())
            if seq in client.outcomes or seq < client.floor:
                return False
            # Where the log has no room even for the outcome, the request counts as never sent.
            if logged:
                client.outcomes[seq], client.floor = actual, max(client.floor, floor)
        refused = args["ops"] if op == "atomic" else [(op, args)]
        if op == "atomic" and actual["index"] is not None:
            refused = [refused[actual["index"]]]
        assert not all(_is_way_out(*step) for step in refused), f"{refused} was refused for a full disk"
        is_kept_out = "receipt" in args and self.model.standing_receipt(args["queue"], **args["receipt"])
        assert not is_kept_out, "a full disk hid the receipt that stands"
        assert self.disk_may_be_full, f"{op} was refused for a full disk, which has room"
        return True

    def follow_survivors(self, requests, end):
        """After a crash. Of the unanswered, those count whose frames recovery found before `end`.

        Return those that were lost.
        """
        kept = max([at for at, it in enumerate(requests, 1) if it.reply or it.frame < end], default=0)
        self.follow(requests[:kept])
        return requests[kept:]

    def note_step(self):
        """Leases run out at the wall time of their step, even if a crash keeps the model from following."""
        self._stepped_to = self._time.wall_ms

    def follow_clocks(self):
        model, time = self.model, self._time
        if elapsed := time.monotonic_ms - model.uptime:
            # Both at once, or the model would see a wall time that never was.
            model.move_clocks(elapsed, self._stepped_to - model.wall)
        model.step_wall(time.wall_ms - model.wall)

    def follow_restart(self, is_open):
        """A lease that ran out just before the crash is open again, unless its end was logged."""
        for number, lease in self.model.leases.items():
            if lease.deadline <= self._time.monotonic_ms and is_open(number):
                lease.deadline = self._time.monotonic_ms + 1
        self.follow_clocks()
        self.model.restart()

    def verify(self, process):
        """Compare the whole state. The usual questions go ahead in one batch, which is much quicker."""
        asked = [Request("queues", {}), Request("stats", {})]
        for name, queue in self.model.queues.items():
            asked += [Request("peek", {"queue": name, "state": state, "max": ALL}) for state in STATES]
            asked += [Request("get", {"queue": name, **target}) for target in worth_getting(queue)]
            if queue.tenants.named:
                asked.append(Request("tenants", {"queue": name, "max": ALL}))
        asked += [Request(op, args | {"max": ALL}) for op, args in listings_of_flows(self.model)]
        process.call_all(asked)
        replies = {(request.op, *request.args.values()): request.reply for request in asked}

        def call(op, /, **args):
            reply = op != "put" and replies.get((op, *args.values()))
            return result_of(reply) if reply else process.call(op, **args)

        verify(self.model, call, self.disk_may_be_full)
