"""The token file: a TOML table for each token, with the digest of its secret and its patterns."""

import fcntl
import json
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from qd.errors import Fatal, Refusal
from qd.ops.arguments import queue_name, unknown
from qd.settings.access import Right, Token, digest_of
from qd.settings.toml import read_toml

_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_DIGEST = re.compile(r"[0-9a-fA-F]{64}")
_KEYS = ("sha256", *Right)


def read_tokens(path: Path) -> list[Token]:
    tokens: dict[bytes, Token] = {}
    for name, table in read_toml(path, if_missing="`qd token` makes it").items():
        token = _token(path, name, table)
        if (twin := tokens.setdefault(token.digest, token)) is not token:
            raise Fatal(f"{path}: [{twin.name}] and [{name}] have the same secret; remove one")
    return list(tokens.values())


def add_token(path: Path, name: str, grants: Mapping[Right, Sequence[str]]) -> str:
    """Append a new token, and return its secret, which is stored nowhere."""
    secret = f"qd_{secrets.token_hex(24)}"
    table: dict[str, Any] = {"sha256": digest_of(secret).hex()}
    table |= {right.value: patterns for right, patterns in grants.items()}
    _token(path, name, table)
    lines = [f"[{name}]", *(f"{key} = {json.dumps(it, ensure_ascii=False)}" for key, it in table.items())]
    with path.open("a", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if any(token.name == name for token in read_tokens(path)):
            raise Fatal(f"{path} already has a token [{name}]; choose another name, or remove that one")
        file.write(("\n" if path.stat().st_size else "") + "\n".join(lines) + "\n")
        file.flush()
        os.fsync(file.fileno())
    return secret


def _token(path: Path, name: str, table: Any) -> Token:
    if not isinstance(table, dict):
        raise Fatal(f"{path}: each token is a table that starts with [NAME]; add one with `qd token`")
    if not _NAME.fullmatch(name):
        raise Fatal(f"{path}: the name {name[:70]!r} must be 1 to 64 letters, digits, `-` and `_`")
    try:
        given = {key.lower(): value for key, value in table.items()}
        if len(given) < len(table):
            raise ValueError("a key is given twice")
        if stray := [key for key in given if key not in _KEYS]:
            raise ValueError(unknown("key", stray[0], _KEYS))
        if not isinstance(digest := given.get("sha256"), str) or not _DIGEST.fullmatch(digest):
            raise ValueError("`sha256` must be the 64 hex digits that `qd token` writes, not the secret")
        grants = {right: _patterns(right, given[right]) for right in Right if right in given}
    except (ValueError, Refusal) as error:
        raise Fatal(f"{path}: [{name}]: {error}") from None
    return Token(name, bytes.fromhex(digest), grants)


def _patterns(right: Right, value: Any) -> list[str]:
    patterns = [value] if isinstance(value, str) else value
    if not isinstance(patterns, list | tuple):
        raise ValueError(f'`{right}` must be a list of patterns, such as ["emails", "billing.*"]')
    return [queue_name(right, pattern) for pattern in patterns]
