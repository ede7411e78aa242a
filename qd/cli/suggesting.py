"""Commands for the user to paste. Whatever a name or an error holds, a shell passes it on as it is."""

import re
import shlex

import click
from click.core import ParameterSource

_TOKEN_IN_URL = re.compile(r"^(qds?://|(?!qd\+unix://))[^?]*@", re.IGNORECASE)


def suggestion(command: str, *arguments: str, **options: str) -> str:
    """It goes to the same daemon or directory as the command that is running."""
    flags = [word for name, value in (options | _destination()).items() for word in (f"--{name}", value)]
    if any(argument.startswith("-") for argument in arguments):
        return " ".join(["qd", command, *map(_quoted, [*flags, "--", *arguments])])
    return " ".join(["qd", command, *map(_quoted, [*arguments, *flags])])


def _destination() -> dict[str, str]:
    context = click.get_current_context()
    if data := context.params.get("data"):
        return {"data": str(data)}
    if context.get_parameter_source("url") is ParameterSource.COMMANDLINE:
        return {"url": _TOKEN_IN_URL.sub(r"\1", context.params["url"].strip())}
    return {}


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    escaped = (c if c.isprintable() and c not in "'\\!" else _as_escapes(c) for c in word)
    return f"$'{''.join(escaped)}'"


def _as_escapes(character: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))
