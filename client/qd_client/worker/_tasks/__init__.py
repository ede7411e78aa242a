"""Typed tasks: functions that are enqueued as they are called. Only `codec` needs pydantic."""
