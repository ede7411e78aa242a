"""The `[queues."PATTERN"]` tables of the configuration file."""

import json
from collections.abc import Collection
from typing import Any

from qd.errors import Refusal
from qd.ops.arguments import queue_name, unknown
from qd.ops.rules import QUEUE_SETTINGS
from qd.settings.defaults import QueueDefaults
from qd.settings.parameter_types import setting_from_text


def heading_of(pattern: str) -> str:
    return f"[queues.{json.dumps(pattern, ensure_ascii=False)}]"


def name_of(key: str) -> str:
    return key.lower().replace("-", "_")


def read_queue_tables(tables: Any, of_daemon: Collection[str]) -> QueueDefaults:
    """Raise ValueError at the first mistake. `of_daemon` are the settings that belong above any table."""
    if not isinstance(tables, dict):
        raise ValueError(f"queues must be tables that each start like {heading_of('mail.*')}")
    by_pattern = {}
    for pattern, table in tables.items():
        if not isinstance(table, dict):
            raise ValueError(
                f"[queues]: {pattern!r} must stand under a pattern, such as {heading_of('*')} for every queue"
            )
        try:
            by_pattern[queue_name("pattern", pattern)] = _settings(pattern, table, of_daemon)
        except (ValueError, Refusal) as error:
            raise ValueError(f"{heading_of(pattern)}: {error}") from None
    return QueueDefaults(by_pattern)


def _settings(pattern: str, table: dict[str, Any], of_daemon: Collection[str]) -> dict[str, Any]:
    settings = {}
    for key, value in table.items():
        name = name_of(key)
        if isinstance(value, dict):
            whole = heading_of(_dotted(pattern, {key: value}))
            raise ValueError(f"a dot outside quotes starts another table; write the pattern as {whole}")
        if name in settings:
            raise ValueError(f"{name} is given twice")
        if name in QUEUE_SETTINGS:
            settings[name] = _checked(name, value)
        elif name in of_daemon:
            raise ValueError(f"{name} is a setting of the daemon; move it above the first table")
        else:
            raise ValueError(unknown("setting", key, QUEUE_SETTINGS))
    return settings


def _dotted(pattern: str, table: dict[str, Any]) -> str:
    """The name that TOML took apart into these nested tables."""
    inner = next((key for key, value in table.items() if isinstance(value, dict)), None)
    return pattern if inner is None else _dotted(f"{pattern}.{inner}", table[inner])


def _checked(name: str, value: Any) -> Any:
    if not isinstance(value, int | float | str):
        raise ValueError(f"`{name}` must be a number, a string or a bool")
    try:
        value = setting_from_text(name, value.strip()) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return QUEUE_SETTINGS[name](name, value)
