"""What the writer needs of a store. Its life is `open`, `scan`, `acquire`, then appends, then `close`."""

from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from qd.records.frame import Frame
from qd.records.position import Checkpoint, Mark, Ref
from qd.store.spares import Spares


class Head(NamedTuple):
    log_id: bytes
    checkpoint: Checkpoint


class Store(Protocol):
    on_failure: Callable[[BaseException], None]
    """Called when the store finds, between appends, that it cannot go on."""

    @property
    def spares(self) -> Spares | None:
        """None for a store that does not keep room of its own."""

    async def open(self) -> Head: ...

    def scan(self, start: Mark) -> AsyncIterator[Frame]:
        """The verified frames from `start` to the end of the log."""

    async def acquire(self, end: Mark) -> int:
        """Become the one writer of a log that was scanned up to `end`. Return the new epoch."""

    def position_after(self, end: int, length: int, roll: bool = False) -> int:
        """Where the frame goes that follows one of `length` bytes: at `end`, or first in the next extent.

        `roll` asks for the next extent early, and may be ignored.
        """

    def reserve(self, end: int) -> bool:
        """Whether the frame being formed may grow up to position `end`."""

    async def append(self, position: int, pieces: Sequence[bytes], end: Mark, draft: bool = False) -> None:
        """Return once the frame is on stable storage. Any exception is the end of this writer.

        A store with spares forgets `draft` frames at its next start, and gets their room back, unless
        another frame or a `publish` has followed them.
        """

    async def barrier(self) -> None:
        """Return once this is known still to be the writer, for replies that wrote nothing."""

    async def read_many(self, refs: Sequence[Ref]) -> list[bytes | None]:
        """Durable bytes, unverified. None where the medium cannot give them."""

    async def publish(self, checkpoint: Checkpoint, drop: Collection[int]) -> None:
        """Make a checkpoint whose parts are durable the one to start from, then drop these extents."""

    async def trim_spares(self) -> None:
        """Give up the room that the spares have beyond their account, after `Spares.resize`."""

    def extents(self) -> dict[int, int]:
        """The bytes that each extent takes up, by number."""

    def describe(self, position: int) -> str:
        """A position as an operator would look for it, such as a file and an offset."""

    async def close(self) -> None: ...
