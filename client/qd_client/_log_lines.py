"""One line for each event, for people or as JSON. The daemon and the worker write the same kind."""

import json
import logging
from collections.abc import Mapping
from datetime import UTC, datetime


def timestamp(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).isoformat(timespec="milliseconds")


def printable(text: str) -> str:
    """What a user chose can neither forge a line nor drive a terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def text_line(time: str, level: str, message: str, trace: str) -> str:
    line = f"{time} {level} {printable(message)}"
    return "\n  ".join([line, *map(printable, trace.splitlines())]) if trace else line


def json_line(
    time: str, level: str, logger: str, message: str, trace: str, more: Mapping[str, object]
) -> str:
    event = {"time": time, "level": level.lower(), "logger": logger, "message": message, **more}
    return json.dumps(event | {"traceback": trace} if trace else event)


class LineFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def censor(self, text: str) -> str:
        return text

    def format(self, record: logging.LogRecord) -> str:
        time, message = timestamp(record.created), self.censor(record.getMessage())
        trace = record.exc_text or (self.formatException(record.exc_info) if record.exc_info else "")
        trace = self.censor("\n".join(filter(None, [trace, record.stack_info])))
        if self._as_json:
            return json_line(time, record.levelname, record.name, message, trace, {})
        is_ours = record.name.partition(".")[0] in ("qd", "qd_client")
        return text_line(time, record.levelname, message if is_ours else f"{record.name}: {message}", trace)
