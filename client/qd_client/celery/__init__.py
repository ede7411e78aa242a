"""qd as Celery's broker and result backend. Importing this registers `qd://`, `qds://` and `qd+unix://`."""

from celery.app.backends import BACKEND_ALIASES
from kombu.transport import TRANSPORT_ALIASES

from qd_client.celery._results.backend import Backend
from qd_client.celery._results.patches import keep_tokens_out_of_reports, leave_parents_to_the_wait
from qd_client.celery._transport import Transport

__all__ = ["Backend", "Transport"]

_SCHEMES = ("qd", "qds")
TRANSPORT_ALIASES.update(dict.fromkeys(_SCHEMES, f"{__name__}:Transport"))
BACKEND_ALIASES.update(dict.fromkeys(_SCHEMES, f"{__name__}:Backend"))
keep_tokens_out_of_reports()
leave_parents_to_the_wait()
