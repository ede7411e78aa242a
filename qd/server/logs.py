"""The daemon's log: one line for each event on standard error, for people or as JSON."""

import logging
import re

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
