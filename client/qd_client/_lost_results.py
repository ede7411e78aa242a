"""The note that a worker stores in place of a result that it could not store. No JSON begins as it does."""

from typing import TypeGuard

NOTE_BEGINS = "result lost: "


def is_lost(result: object) -> TypeGuard[str]:
    return isinstance(result, str) and result.startswith(NOTE_BEGINS)
