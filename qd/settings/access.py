"""Who may do what. A token has rights on the queues whose names match its patterns."""

import fnmatch
import hashlib
import hmac
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from qd.errors import Refusal


class Right(StrEnum):
    PRODUCE = "produce"
    CONSUME = "consume"
    RESULTS = "results"
    ADMIN = "admin"
    MONITOR = "monitor"


_GIVEN_BY = {
    Right.PRODUCE: (Right.PRODUCE, Right.ADMIN),
    Right.CONSUME: (Right.CONSUME, Right.ADMIN),
    Right.RESULTS: (Right.RESULTS, Right.CONSUME, Right.ADMIN),
    Right.ADMIN: (Right.ADMIN,),
    Right.MONITOR: tuple(Right),
}


def digest_of(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    # Only `*` is special, since a queue's name may well hold the others.
    literal = (re.sub(r"([?\[])", r"[\1]", pattern) for pattern in patterns)
    return re.compile("|".join(map(fnmatch.translate, literal)) or "(?!)").match


class Token:
    def __init__(self, name: str, digest: bytes, grants: Mapping[Right, Sequence[str]]) -> None:
        self.name, self.digest, self.grants = name, digest, grants
        held = {right: [it for by in _GIVEN_BY[right] for it in grants.get(by, ())] for right in Right}
        self.may = {right: matcher(patterns) for right, patterns in held.items()}
        """For each right, a test of a queue's name."""
        self.somewhere = {right for right, patterns in held.items() if patterns}
        self.everywhere = {right for right, patterns in held.items() if "*" in patterns}


class Keyring:
    """The tokens in force. A reload replaces `tokens`."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = tokens

    def find(self, digest: bytes) -> Token | None:
        # Every token is compared, each in constant time.
        found = [token for token in self.tokens if hmac.compare_digest(token.digest, digest)]
        return found[0] if found else None


@dataclass(slots=True)
class Guard:
    """What a session has shown, on a daemon that requires tokens."""

    keyring: Keyring
    token: Token | None = None

    def present(self, secret: str | None) -> Token:
        token = self.keyring.find(digest_of(secret)) if secret else self.token
        if token is None:
            cause = "does not know this token" if secret else "requires a token, and none was given"
            raise Refusal("unauthorized", f"the daemon {cause}; its operator makes one with `qd token`")
        if self.token not in (None, token):
            raise Refusal("bad_request", "a connection keeps its first token; open another for this one")
        self.token = token
        return token

    def refresh(self) -> bool:
        """Follow a reload, and return whether that changed the rights. A revoked token becomes None."""
        if (before := self.token) is None:
            return False
        self.token = self.keyring.find(before.digest)
        return self.token is None or self.token.grants != before.grants
