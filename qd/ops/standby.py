"""The dispatcher of a daemon that does not lead. It knows nothing of the queues, so it answers at once."""

from collections.abc import Callable
from typing import Any

from qd.engine.commands.core import Result
from qd.errors import Refusal
from qd.writer.session import Session


class Standby:
    is_making_room = False

    def __init__(self, leader: Callable[[], str | None]) -> None:
        self._leader = leader

    def submit(self, session: Session, tag: int, op: str, args: Any) -> bool:
        if leader := self._leader():
            refusal = Refusal(
                "not_leader", f"this daemon is a standby; the leader is {leader}", leader=leader
            )
        else:
            refusal = Refusal(
                "not_leader", "this daemon is a standby, and knows of no leader; try again soon"
            )
        self.refuse(session, tag, refusal.error)
        return True

    def refuse(self, session: Session, tag: int | None, error: Result) -> None:
        session.send([(tag, error, None)])

    def end(self, session: Session, by_client: bool = True) -> None:
        session.ended = True

    def dismiss_waiters(self, session: Session) -> None:
        """Nothing waits on a standby."""

    def caught_up(self, session: Session) -> None:
        session.resume()
