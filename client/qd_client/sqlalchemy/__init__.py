"""Jobs that are stored if and only if a SQLAlchemy transaction commits. See docs/outbox.md."""

from qd_client.sqlalchemy._outbox import Outbox

__all__ = ["Outbox"]
