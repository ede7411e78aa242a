"""The client of qd, a durable queue daemon. Modules that start with an underscore are private."""

from typing import TYPE_CHECKING

from ._async_messages import AsyncAtomic, AsyncBatch, AsyncMessage
from ._errors import (
    BadFrame,
    BadRequest,
    Busy,
    CannotForward,
    ClientClosed,
    DiskFull,
    Duplicate,
    FlowCancelled,
    Forbidden,
    LeaseLost,
    NotFound,
    NotLeader,
    OutcomeUnknown,
    QdError,
    QueueFull,
    ResultLost,
    TooLarge,
    Unauthorized,
    UnknownOp,
    Unreachable,
    UnsupportedVersion,
)
from ._flows.base import FlowInfo
from ._flows.blocking import Flow
from ._flows.graph import Member
from ._info import Failure, MemberInfo, MessageInfo
from ._messages import Cancellation, Stored
from ._requests import NewMessage
from ._shards import AsyncShards, Shards
from ._sync import Client
from ._sync_messages import Atomic, Batch, Message
from ._topics import Published

__version__ = "0.2.0"
__all__ = [
    "AsyncAtomic",
    "AsyncBatch",
    "AsyncClient",
    "AsyncFlow",
    "AsyncMessage",
    "AsyncShards",
    "Atomic",
    "BadFrame",
    "BadRequest",
    "Batch",
    "Busy",
    "Cancellation",
    "CannotForward",
    "Client",
    "ClientClosed",
    "DiskFull",
    "Duplicate",
    "Failure",
    "Flow",
    "FlowCancelled",
    "FlowInfo",
    "Forbidden",
    "Forwarded",
    "LeaseLost",
    "Member",
    "MemberInfo",
    "Message",
    "MessageInfo",
    "NewMessage",
    "NotFound",
    "NotLeader",
    "OutcomeUnknown",
    "Published",
    "QdError",
    "QueueFull",
    "ResultLost",
    "Shards",
    "Stored",
    "TooLarge",
    "Unauthorized",
    "UnknownOp",
    "Unreachable",
    "UnsupportedVersion",
    "forward",
    "forward_async",
]

if TYPE_CHECKING:
    from ._async import AsyncClient
    from ._flows.asynchronous import AsyncFlow
    from ._forwarding import forward, forward_async
    from ._forwarding.progress import Forwarded
else:
    # Importing asyncio takes longer than everything else here together.
    _LOADED_ON_USE = {
        "AsyncClient": "._async",
        "AsyncFlow": "._flows.asynchronous",
        "Forwarded": "._forwarding.progress",
        "forward": "._forwarding",
        "forward_async": "._forwarding",
    }

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(_LOADED_ON_USE[name], __name__), name)
