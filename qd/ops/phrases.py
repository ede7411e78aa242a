"""Finding what a person typed or copied, in a text that may be spelt otherwise than it was shown.

Letter case does not count, nor does the amount of white space, nor any beside the punctuation of JSON. An
escape matches both as it is written and as what it stands for.
"""

import json
import re
from collections.abc import Iterator

from qd.ops import causes

LONGEST_BYTES = 8192
PIECE_CHARACTERS = 4096
"""A longer text is searched a piece at a time."""

_PUNCTUATION = "{}[],:"
_BETWEEN_WORDS = re.compile(f"[ {re.escape(_PUNCTUATION)}]")
_ESCAPE = r'\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]'
_ESCAPES = re.compile(f"(?:{_ESCAPE})++")
# It never ends within an escape.
_PIECE = re.compile(rf"(?:[^\\]{{1,16}}+|{_ESCAPE}|\\){{1,{PIECE_CHARACTERS // 16}}}")
# Not between two letters or digits, but for the humps of `ReadTimeout` and `SMTPError`. Greek and Cyrillic
# are the last scripts here, since some of the later ones have no spaces between words.
_LETTER = "[0-9A-Za-zÀ-ԯ]"
_WORD_EDGE = re.compile(rf"(?<!{_LETTER})|(?!{_LETTER})|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def _unescaped(text: str) -> str:
    return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text) if "\\" in text else text


def _squeezed(text: str) -> str:
    text = " ".join(text.split())
    for mark in _PUNCTUATION:
        if mark in text:
            text = text.replace(f" {mark}", mark).replace(f"{mark} ", mark)
    return text


def _lowered(text: str) -> str:
    """Of the same length. Only the Turkish capital I with a dot would become two characters."""
    return text.replace("İ", "i").lower()


class Words:
    """Stricter than a phrase, for changing what is found unseen: `time` is no word of `RuntimeError`."""

    def __init__(self, typed: str) -> None:
        self._text = _lowered(" ".join(typed.split()))

    def are_in_error(self, error: str) -> bool:
        said = " ".join(causes.without_stack(error).split())
        lowered = _lowered(said)
        start = -1
        while (start := lowered.find(self._text, start + 1)) >= 0:
            if _WORD_EDGE.match(said, start) and _WORD_EDGE.match(said, start + len(self._text)):
                return True
        return False


class Phrase:
    def __init__(self, typed: str) -> None:
        whole = typed.strip().removesuffix(causes.CUT) or typed
        forms = {_squeezed(it.casefold()) for it in (whole, _unescaped(whole))} - {""}
        self._forms = [(max(_BETWEEN_WORDS.split(form), key=len), form) for form in forms]
        """Each after its longest word, which rules out most texts at little cost."""
        self._length = max(map(len, forms), default=0)
        self._has_placeholder = any(it in typed.casefold() for it in causes.PLACEHOLDERS)
        self._typed = typed

    def is_in(self, text: str) -> bool:
        return self._is_in_reading(text) or ("\\" in text and self._is_in_reading(_unescaped(text)))

    def is_in_error(self, error: str) -> bool:
        """Or in what a list shows in its place."""
        if self.is_in(error) or (cause := causes.cause_of(error)) == self._typed:
            return True
        # Otherwise `value` would be found in every cause that has that placeholder.
        if self._has_placeholder and self.is_in(cause):
            return True
        return (causes.BECAUSE in self._typed or "\x1b" in error) and self.is_in(causes.headline(error))

    def in_pieces(self, text: str) -> Iterator[bool]:
        """As `is_in`, which holds if any of these does."""
        written = meant = ""
        for piece in _PIECE.finditer(text):
            written, meant = written + piece[0], meant + _unescaped(piece[0])
            yield self._is_in_reading(written) or (meant != written and self._is_in_reading(meant))
            written, meant = self._end_of(written), self._end_of(meant)

    def _is_in_reading(self, text: str) -> bool:
        text = text.casefold()
        for word, form in self._forms:  # noqa: SIM110
            if word in text and (word == form or form in _squeezed(text)):
                return True
        return False

    def _end_of(self, text: str) -> str:
        """As much as a match that ends in the next piece may need."""
        end = _squeezed(text[-4 * self._length :])
        if len(end) <= self._length:
            end = _squeezed(text)
        return end[-self._length :] + " " * text[-1].isspace()
