"""What each kind of record does: its function takes the state, and then the facts that the schema lists."""

from collections.abc import Callable, Sequence

from qd.engine.state import (
    adding,
    dissolving,
    ending,
    forwarding,
    freeing,
    housekeeping,
    joining,
    keeping,
    leasing,
    limiting,
    replacing,
    scheduling,
    subscribing,
)
from qd.engine.state.state import State
from qd.records.schema import Record


def apply(state: State, record: Record) -> None:
    APPLY[record[0]](state, *record[1:])


def _atomic(state: State, records: Sequence[Record]) -> None:
    state.flows.begin_atomic()
    for record in records:
        apply(state, record)
    state.flows.end_atomic()


APPLY: dict[str, Callable[..., object]] = {
    "put": adding.put,
    "replace": replacing.replace,
    "due": adding.due,
    "reschedule": adding.reschedule,
    "redrive": adding.redrive,
    "take": leasing.take,
    "take_each": leasing.take_each,
    "hand_over": leasing.hand_over,
    "extend": leasing.extend,
    "progress": leasing.progress,
    "release": leasing.release,
    "nack": leasing.nack,
    "timeout": leasing.timeout,
    "forward": forwarding.forward,
    "receipt": forwarding.receipt,
    "pop": ending.pop,
    "ack": ending.ack,
    "ack_each": ending.ack_each,
    "remove": ending.remove,
    "expire": ending.expire,
    "bury": ending.bury,
    "purge": ending.purge,
    "purge_ids": ending.purge_ids,
    "delete": ending.delete,
    "lapse": keeping.lapse,
    "tick": limiting.tick,
    "configure_tenant": limiting.configure_tenant,
    "end_holds": limiting.end_holds,
    "forget_tenants": limiting.forget_tenants,
    "schedule": scheduling.schedule,
    "unschedule": scheduling.unschedule,
    "advance": scheduling.advance,
    "pause_schedule": scheduling.pause_schedule,
    "move_schedule": scheduling.move_schedule,
    "subscribe": subscribing.subscribe,
    "unsubscribe": subscribing.unsubscribe,
    "skip_copies": subscribing.skip_copies,
    "join": joining.join,
    "expect": joining.expect,
    "put_ended": joining.put_ended,
    "settle": freeing.settle,
    "sweep": dissolving.sweep,
    "cancel_flow": dissolving.cancel_flow,
    "forget_flow": dissolving.forget_flow,
    "open": housekeeping.open_log,
    "configure": housekeeping.configure,
    "defaults": housekeeping.defaults,
    "tidy": housekeeping.tidy,
    "free_keys": housekeeping.free_keys,
    "move": housekeeping.move,
    "move_attachment": housekeeping.move_attachment,
    "once": housekeeping.once,
    "forget": housekeeping.forget,
    "backed_up": housekeeping.backed_up,
    "atomic": _atomic,
}
