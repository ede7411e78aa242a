"""The daemon's log: one line for each event on standard error, for people or as JSON."""

import json
import logging
import re
from datetime import UTC, datetime

_PASSWORD = re.compile(r"(://[^\s:/@]*:)\S*(?=@)|(password=)[^\s&]+", re.IGNORECASE)


def without_passwords(text: str) -> str:
    """Whatever a library says about a database's URL, the password is not part of it."""
    return _PASSWORD.sub(r"\1\2***", text)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = without_passwords(record.getMessage())
        trace = without_passwords(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            event = {"time": time, "level": record.levelname.lower(), "logger": record.name}
            return json.dumps(event | {"message": message} | ({"traceback": trace} if trace else {}))
        # What a client chose can neither forge a line nor drive a terminal.
        line = message if message.isprintable() else repr(message)[1:-1]
        return f"{time} {record.levelname} {line}\n{trace}".rstrip("\n")


def configure(form: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=form == "json"))
    # Libraries stay above `debug`, where they would quote requests.
    logging.basicConfig(handlers=[handler], level="INFO" if level == "debug" else level.upper(), force=True)
    logging.captureWarnings(True)
    if level == "debug":
        logging.getLogger("qd").setLevel(logging.DEBUG)
