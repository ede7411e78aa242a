"""Exchanges and routing keys as qd's topics: `PREFIXcelery.exchange.EXCHANGE.WORD.WORD`.

The topic of a message is the same for every type of exchange, which a publisher may never learn. The type
shows only in the pattern of a binding. Within a word, `%XX` stands for a character that qd would misread,
and a lone `%` for the empty word. `%%` and a digest stand for what is too long.
"""

import hashlib
import re

from kombu.exceptions import ChannelError

_LONGEST_TOPIC = 255
_LONGEST_EXCHANGE = 64
_SPECIAL = re.compile(r"[%.*#\x00-\x1f\x7f-\x9f]")
_ESCAPED = re.compile(r"^%$|%([0-9A-F]{2})")
_WILDCARDS = ("*", "#")


def _escape(word: str) -> str:
    return _SPECIAL.sub(lambda found: f"%{ord(found[0]):02X}", word) or "%"


def _unescape(word: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", word)


def _digest(text: str) -> str:
    return "%%" + hashlib.sha256(text.encode()).hexdigest()[:32]


def _words(routing_key: str) -> list[str]:
    return routing_key.split(".") if routing_key else []  # As on RabbitMQ, `*` does not match an empty key.


def fits(topic: str) -> bool:
    return len(topic.encode()) <= _LONGEST_TOPIC


def namespace(prefix: str) -> str:
    """How all of an app's topics begin. The prefix stays readable, since tokens are confined by it."""
    words = f"{prefix}celery.exchange.".split(".")
    return ".".join(_escape(word) if word in _WILDCARDS else word for word in words)


class Topics:
    """Those of one exchange."""

    def __init__(self, prefix: str, exchange: str) -> None:
        word = _escape(exchange)
        self._root = namespace(prefix) + (word if len(word.encode()) <= _LONGEST_EXCHANGE else _digest(word))

    def of_message(self, routing_key: str) -> str:
        """It may not fit."""
        return ".".join([self._root, *map(_escape, _words(routing_key))])

    def of_binding(self, type: str, routing_key: str) -> str:
        if type == "fanout":
            return f"{self._root}.#"
        words = _words(routing_key)
        if type == "direct" or not set(words) & set(_WILDCARDS):
            return self._shortened(self.of_message(routing_key))
        pattern = ".".join([self._root, *(word if word in _WILDCARDS else _escape(word) for word in words)])
        if not fits(pattern):
            excess = len(pattern.encode()) - _LONGEST_TOPIC
            raise ChannelError(f"the pattern {routing_key!r} is {excess} bytes too long for qd")
        return pattern

    def _shortened(self, topic: str) -> str:
        return topic if fits(topic) else f"{self._root}.{_digest(topic)}"

    def __contains__(self, pattern: str) -> bool:
        return f"{pattern}.".startswith(f"{self._root}.")

    def routing_key(self, pattern: str) -> str:
        return ".".join(map(_unescape, _words(pattern[len(self._root) + 1 :])))

    def matches(self, pattern: str, routing_key: str) -> bool:
        """As the daemon would match it, if the topic fitted."""
        topic = self.of_message(routing_key)
        words, reached = topic.split("."), {0}
        for wanted in pattern.split("."):
            if wanted == "#" and reached:
                reached = set(range(min(reached), len(words) + 1))
            else:
                reached = {at + 1 for at in reached if at < len(words) and wanted in ("*", words[at])}
        return len(words) in reached or pattern == self._shortened(topic)
