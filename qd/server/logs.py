"""The daemon's log: one line for each event on standard error, for people or as JSON."""

import atexit
import io
import logging
import re
import sys

from qd.server.outlet import Outlet
from qd_client._log_lines import LineFormatter, json_line, text_line, timestamp

_PASSWORD = re.compile(r"(://[^\s:/@]*:)\S*(?=@)|(password=)[^\s&]+", re.IGNORECASE)


def without_passwords(text: str) -> str:
    """Whatever a library says about a database's URL, the password is not part of it."""
    return _PASSWORD.sub(r"\1\2***", text)


class _Formatter(LineFormatter):
    def censor(self, text: str) -> str:
        return without_passwords(text)

    def format(self, record: logging.LogRecord) -> str:
        """An event of the audit trail holds no password, and a name that looks like one must not hide."""
        if (event := getattr(record, "audit", None)) is None:
            return super().format(record)
        time, message = timestamp(record.created), record.getMessage()
        if self._as_json:
            return json_line(time, record.levelname, record.name, message, "", event)
        return text_line(time, record.levelname, message, "")


def configure(form: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=form == "json"))
    # Libraries stay above `debug`, where they would quote requests.
    logging.basicConfig(handlers=[handler], level="INFO" if level == "debug" else level.upper(), force=True)
    logging.captureWarnings(True)
    logging.getLogger("qd.audit").setLevel(logging.INFO)  # Whatever the level of the rest.
    if level == "debug":
        logging.getLogger("qd").setLevel(logging.DEBUG)


def stop_waiting_for_reader() -> None:
    """For the rest of the process, so that not even its last words can keep it from ending."""
    (handler,) = logging.root.handlers
    assert isinstance(handler, logging.StreamHandler)

    def tell_loss(count: int) -> bytes:
        message = f"{count} lines are missing here, because standard error was not read in time"
        record = logging.LogRecord(__name__, logging.WARNING, "", 0, message, None, None)
        return f"{handler.format(record)}\n".encode()

    outlet = Outlet(sys.stderr, tell_loss)
    sys.stderr = io.TextIOWrapper(outlet, sys.stderr.encoding, "backslashreplace", write_through=True)
    handler.setStream(sys.stderr)
    atexit.register(outlet.finish)
