"""The rows that concern the daemon as a whole."""

from qd.ops import arguments as a
from qd.ops import audit, backup, clients, rights, service
from qd.ops.arguments import Check
from qd.ops.operation import Operation
from qd.writer.space import Effect


def of_daemon(most: Check) -> dict[str, Operation]:
    return {
        "compact": Operation(
            service.compact,
            rights.admin_of_all,
            Effect.CLEARS,
            {},
            once=True,
            by_service=True,
            resendable=True,
        ),
        "backup": Operation(
            backup.backup,
            rights.admin_of_all,
            Effect.READS,
            {"position": a.tag, "length": a.integer(1, backup.LARGEST_READ), "done": a.flag},
            by_service=True,
            needs_connection=True,
        ),
        "clients": Operation(
            clients.clients,
            rights.admin_of_some,
            Effect.READS,
            {"queue": a.queue_name, "after": a.text, "max": most},
            by_service=True,
            resendable=True,
        ),
        "audit": Operation(
            audit.events,
            rights.admin_of_some,
            Effect.READS,
            {"queue": a.queue_name, "before": a.number, "max": most},
            by_service=True,
            resendable=True,
        ),
    }
