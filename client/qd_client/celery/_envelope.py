"""Between kombu's messages and qd's. The body is kombu's usual JSON envelope, so `qd peek` can show it."""

import base64
import math
import time
from datetime import UTC, datetime
from typing import Any

from kombu.transport import virtual
from kombu.utils import json

from qd_client import Message, MessageInfo
from qd_client.celery._tables import DAY_MS

TASK_HEADER = "task"
TASK_ID_HEADER = "task-id"
DISPOSABLE_MS = DAY_MS
_HIGHEST_PRIORITY = 255
_TRANSIENT = 1  # AMQP's delivery mode.

Envelope = dict[str, Any]


def is_task(envelope: Envelope) -> bool:
    return "task" in envelope["headers"] and "id" in envelope["headers"]


def is_transient(envelope: Envelope) -> bool:
    return bool(envelope["properties"].get("delivery_mode") == _TRANSIENT)


def may_be_task(envelope: Envelope) -> bool:
    """Outside its body, a task of protocol 1 looks like any request that wants a reply."""
    return is_task(envelope) or all(name in envelope["properties"] for name in ("correlation_id", "reply_to"))


def is_disposable(envelope: Envelope) -> bool:
    """Such a message is given up after `DISPOSABLE_MS` where its reader may be gone."""
    return is_transient(envelope) and not may_be_task(envelope)


def put_arguments(envelope: Envelope, exchange: str, routing_key: str) -> dict[str, Any]:
    """The task id is a header and not the key, because `retry()` publishes it again."""
    body, encoding = envelope["body"], "utf-8"
    if not isinstance(body, str):
        body, encoding = base64.b64encode(body).decode(), "base64"
    route = {"exchange": exchange, "routing_key": routing_key}
    properties = {**envelope["properties"], "body_encoding": encoding, "delivery_info": route}
    arguments = {
        "body": json.dumps({**envelope, "body": body, "properties": properties}),
        "priority": min(max(int(properties.get("priority") or 0), 0), _HIGHEST_PRIORITY),
    }
    # A worker discards a task that `expires` and marks it REVOKED. Dropped here, it would stay PENDING.
    left_to_worker = is_task(envelope) and envelope["headers"].get("expires")
    if properties.get("expiration") is not None and not left_to_worker:
        arguments["ttl_ms"] = max(int(properties["expiration"]), 1)  # 0 would turn it off.
    if is_task(envelope):
        headers = envelope["headers"]
        arguments["headers"] = {TASK_HEADER: str(headers["task"]), TASK_ID_HEADER: str(headers["id"])}
        arguments["at_ms"] = _future_ms(headers.get("eta"))
    return arguments


def age_ms(message: MessageInfo) -> int:
    return round((time.time() - message.put_at.timestamp()) * 1000)


def requeued(message: Message) -> dict[str, Any]:
    """The `put` of a copy that is marked as redelivered, and expires when the original would have."""
    envelope = json.loads(message.body)
    properties = envelope["properties"]
    properties.setdefault("delivery_info", {})["redelivered"] = True
    arguments: dict[str, Any] = {"queue": message.queue, "priority": message.priority}
    if properties.get("expiration") is not None:
        arguments["ttl_ms"] = max(int(properties["expiration"]) - age_ms(message), 1)
        properties["expiration"] = str(arguments["ttl_ms"])
    return arguments | {"body": json.dumps(envelope)}


def _future_ms(eta: str | None) -> int | None:
    if not eta:
        return None
    moment = datetime.fromisoformat(eta)
    due = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()  # As Celery's worker reads a naive time.
    return math.ceil(due * 1000) if due > time.time() else None


class Delivery(virtual.Message):  # type: ignore[misc]
    """Celery acks a message that it cannot decode. This one remembers why, and goes dead instead."""

    _undecodable: BaseException | None = None

    def decode(self) -> Any:
        try:
            return super().decode()
        except Exception as error:
            self._undecodable = error
            raise

    @property
    def fault(self) -> str | None:
        error = self.errors[0][1] if self.errors else self._undecodable
        return None if error is None else f"cannot decode the body: {error!r}"


def unpack(message: Message, channel: virtual.Channel, tag: int) -> Delivery:
    envelope = json.loads(message.body)
    properties = envelope["properties"]
    properties["delivery_tag"] = tag
    route = properties.setdefault("delivery_info", {})
    route["redelivered"] = message.attempt > 1 or route.get("redelivered", False)
    return Delivery(envelope, channel=channel)
