"""Reading the files that operators write."""

import tomllib
from pathlib import Path
from typing import Any

from qd.errors import Fatal


def read_toml(path: Path, if_missing: str = "") -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        remedy = f"; {if_missing}" if if_missing and isinstance(error, FileNotFoundError) else ""
        raise Fatal(f"cannot read {path}: {error.strerror}{remedy}") from None
    except UnicodeDecodeError:
        raise Fatal(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise Fatal(f'{path} is not valid TOML: {error}; a line looks like name = "value"') from None
