"""Where a child's records go, as far as the application has not said."""

import logging
import sys

from qd_client._log_lines import LineFormatter
from qd_client.worker._endings import LOGGER


class DefaultLog:
    """Until `install` it is only the last resort: on the root logger, it would disable `basicConfig`."""

    def __init__(self, as_json: bool) -> None:
        self._handler = logging.lastResort = logging.StreamHandler()
        self._handler.setFormatter(LineFormatter(as_json))
        # The supervisor writes the lines of jobs.
        self._handler.addFilter(lambda record: not (record.name == LOGGER and hasattr(record, "job")))
        if as_json:
            vars(logging.root)["addHandler"] = self._add_unless_basic

    def set_level(self, level: int) -> None:
        if not logging.root.handlers:
            logging.root.setLevel(level)

    def install(self) -> None:
        logging.basicConfig(handlers=[self._handler])

    def _add_unless_basic(self, handler: logging.Handler) -> None:
        """A mere `logging.info(...)` calls `basicConfig`, whose plain lines would stand among the JSON."""
        has_basic_format = handler.formatter and handler.formatter._fmt == logging.BASIC_FORMAT
        is_basic = has_basic_format and getattr(handler, "stream", None) is sys.stderr
        logging.Logger.addHandler(logging.root, self._handler if is_basic else handler)
