"""Remote control commands, as this process is about to broadcast them."""

from typing import Any

from kombu import compression, serialization
from kombu.utils.functional import maybe_list

from qd_client.celery._envelope import Envelope


class Command:
    """Any other message reads as a command without a method."""

    def __init__(self, envelope: Envelope, exchange: str) -> None:
        self._envelope = envelope
        self._fields: dict[str, Any] = {}
        if exchange.endswith(".pidbox") and not exchange.startswith("reply."):
            body, content_type = envelope["body"], envelope["content-type"]
            if method := envelope["headers"].get("compression"):
                body = compression.decompress(body, method)
            encoding = envelope["content-encoding"]
            self._fields = serialization.loads(body, content_type, encoding, accept={content_type})

    @property
    def method(self) -> str | None:
        return self._fields.get("method")

    @property
    def is_for_everyone(self) -> bool:
        return not (self._fields.get("destination") or self._fields.get("pattern"))

    @property
    def revoked_ids(self) -> list[str]:
        ids = self._fields["arguments"]["task_id"] if self.method == "revoke" else None
        return list(map(str, maybe_list(ids) or ()))

    def halves(self) -> list[Envelope]:
        """Two revokes that do what this one does, or none if it cannot be split."""
        ids = self.revoked_ids
        half = len(ids) // 2
        return [self._revoking(ids[:half]), self._revoking(ids[half:])] if half else []

    def _revoking(self, ids: list[str]) -> Envelope:
        fields = self._fields | {"arguments": self._fields["arguments"] | {"task_id": ids}}
        serializer = serialization.registry.type_to_name[self._envelope["content-type"]]
        headers = {name: value for name, value in self._envelope["headers"].items() if name != "compression"}
        return self._envelope | {"body": serialization.dumps(fields, serializer)[2], "headers": headers}
