"""The stream connections of a node, taken together."""

import asyncio

from msgpack import Packer

from qd.server.input import InputBudget
from qd.server.node import Node
from qd.server.tcp import Connection
from qd.settings.access import Keyring
from qd.writer.output import OutputBudget
from qd_client._wire import frame_encoder


class Hub:
    """What the connections of one node share."""

    def __init__(self, node: Node, keyring: Keyring | None = None) -> None:
        self.node, self.keyring = node, keyring
        node.on_change.append(self.abandon)
        self.encode, self.packer = frame_encoder(), Packer()
        self.connections: set[Connection] = set()
        self.draining = False
        self._empty = asyncio.Event()
        self.input = InputBudget()
        self.output = OutputBudget()

    def connect(self, transient: bool = False) -> Connection:
        """The leases of a `transient` one end when the log is next opened."""
        return Connection(self, transient)

    def leave(self, connection: Connection) -> None:
        self.connections.discard(connection)
        self.input.end(connection)
        self.output.leave(connection)
        if not self.connections:
            self._empty.set()

    async def drain(self) -> None:
        """Accept no more requests, and return once all that were accepted are answered."""
        self.draining = True
        for connection in list(self.connections):
            connection.finish()
        await self._all_closed()

    async def close(self) -> None:
        """Close the node, and then wait for the clients that still read their last replies."""
        self.draining = True
        for connection in list(self.connections):
            connection.stop_serving()
        try:
            await self.node.close()
        finally:
            self.abandon()
        self.output.stop()
        await self._all_closed()

    async def _all_closed(self) -> None:
        if self.connections:
            self._empty.clear()
            await self._empty.wait()

    def abandon(self) -> None:
        for connection in list(self.connections):
            connection.abandon()

    def abort(self) -> None:
        for connection in list(self.connections):
            connection.abort()

    def refresh_tokens(self) -> None:
        for connection in list(self.connections):
            connection.refresh_token()
