"""`python -m tests.outbox.dying ROLE DATABASE [QUEUE]`: a process that is killed at the worst moment."""

import os
import signal
import sys

import sqlalchemy as sa
from sqlalchemy.orm import Session

from qd_client.sqlalchemy import Outbox
from tests.outbox.rig import Base, Order


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def die_at_delete(_connection, _cursor, statement, *_):
    if statement.startswith("DELETE"):
        die()


role, engine, outbox = sys.argv[1], sa.create_engine(sys.argv[2]), Outbox(Base.metadata)
if role == "relay":
    sa.event.listen(engine, "before_cursor_execute", die_at_delete)
    outbox.relay(engine, burst=True)
else:
    sa.event.listen(Session, "after_commit", die, insert=True)
    with Session(engine) as session, session.begin():
        session.add(Order(item="tea"))
        outbox.put(session, sys.argv[3], "job")
