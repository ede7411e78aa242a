"""Which `Worker` declared a stored schedule. One of its headers tells, since its name must never change."""

import json
import os
from typing import Any, NamedTuple

from qd_client._requests import Args
from qd_client.worker._jobs import TYPE_HEADER

OWNER_HEADER = "declared-by"


class Owner(NamedTuple):
    """A `Worker`, with all of its queues and schedules, whichever of them this process serves."""

    name: str | None
    module: str
    queues: list[str]
    types: list[str]
    requests: list[Args]
    of_neighbours: list[tuple[str, str]]
    """Queue and name of what the `Worker`s of its module declare, which other processes may serve."""

    @property
    def header(self) -> str:
        facts = {"name": self.name} if self.name else {"module": self.module, "queues": sorted(self.queues)}
        return json.dumps(facts, separators=(",", ":"))

    def claims(self, stored: Args) -> bool:
        """Without a name, two facts of three must hold: a deploy changes one, and strangers share one."""
        headers = stored.get("headers", {})
        match _parsed(headers.get(OWNER_HEADER, "")):
            case {"name": name}:
                return bool(name == self.name)
            case {"module": module, "queues": list(queues)}:
                shares_a_queue = any(queue in queues for queue in self.queues)
                return (
                    sum([module == self.module, shares_a_queue, headers.get(TYPE_HEADER) in self.types]) > 1
                )
        return False


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def module_name(namespace: dict[str, Any]) -> str:
    """The same whether the module is imported or run."""
    name = str(namespace.get("__name__", ""))
    if name not in ("__main__", "__mp_main__"):
        return name
    if spec := namespace.get("__spec__"):
        return str(spec.name)
    return os.path.basename(str(namespace.get("__file__", name))).removesuffix(".py")
