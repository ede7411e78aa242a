"""Reading the files that operators write."""

import re
import tomllib
from pathlib import Path
from typing import Any

from qd.errors import Fatal

_UNQUOTED_PATTERN = re.compile(
    r"^[ \t]*\[[ \t]*(\w+)\.([^\]\n\"']*[^\]\w\s\"'.-][^\]\n\"']*)\]", re.MULTILINE | re.ASCII
)


def read_toml(path: Path, if_missing: str = "") -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text("utf-8-sig"))
    except OSError as error:
        remedy = f"; {if_missing}" if if_missing and isinstance(error, FileNotFoundError) else ""
        raise Fatal(f"cannot read {path}: {error.strerror}{remedy}") from None
    except UnicodeDecodeError:
        raise Fatal(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise Fatal(f"{path} is not valid TOML: {error}; {_remedy_for(text)}") from None


def _remedy_for(text: str) -> str:
    if heading := _UNQUOTED_PATTERN.search(text):
        return f'a pattern needs quotes, as in [{heading[1]}."{heading[2].strip()}"]'
    return 'a line looks like name = "value"'
