"""The rows of flows."""

from qd.engine.commands.flows import STATUSES
from qd.engine.commands.members import MEMBER_FILTERS
from qd.ops import arguments as a
from qd.ops import flows, rights
from qd.ops.arguments import Check
from qd.ops.operation import Operation
from qd.settings.config import Limits
from qd.writer.space import Effect


def of_flows(limits: Limits) -> dict[str, Operation]:
    named: dict[str, Check] = {"name": a.queue_name}
    most = {"max": a.integer(1, limits.messages, "too_large")}
    members: dict[str, Check] = {
        "state": a.choice(*MEMBER_FILTERS),
        "queue": a.queue_name,
        "last_id": a.number,
        "view": a.choice("previews", "spans", "steps"),
        "max": a.integer(0, limits.messages, "too_large"),
    }
    return {
        "flow": Operation(
            flows.flow,
            rights.read_flow,
            Effect.READS,
            named | members | {"wait_ms": a.duration, "cursor": a.number},
            ["name"],
            flows.flow_rule,
            by_service=True,
            returns_bodies=True,
            resendable=True,
        ),
        "flows": Operation(
            flows.list_flows,
            rights.anyone,
            Effect.READS,
            most | {"status": a.choice(*STATUSES), "prefix": a.text, "after": a.text, "queue": a.queue_name},
            by_service=True,
            resendable=True,
        ),
        "inputs": Operation(
            flows.inputs,
            rights.results,
            Effect.READS,
            most | {"queue": a.queue_name, "id": a.number, "cursor": a.number},
            ["queue", "id"],
            by_service=True,
            returns_bodies=True,
            resendable=True,
        ),
        "cancel_flow": Operation(
            flows.cancel_flow,
            rights.cancel_flow,
            Effect.DRAINS,
            named | {"force": a.flag},
            ["name"],
            once=True,
            by_service=True,
        ),
    }
