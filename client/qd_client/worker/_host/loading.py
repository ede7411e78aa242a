"""From `app:worker` or `path/to/app.py:worker` to the `Worker` that it names."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from qd_client import Client
from qd_client.worker._host.app import App, green_library
from qd_client.worker._worker import Worker


class Unservable(Exception):
    """What the command line names is missing or unfit. No traceback would help."""


def load(targets: Sequence[str], only: Sequence[str], clients: Sequence[Client]) -> App:
    """`only` replaces the workers' queues: each goes to the workers that name it or, if none does, to all."""
    sys.path.insert(0, os.getcwd())
    workers = list(dict.fromkeys(map(_find, targets)))
    named = {queue for worker in workers for queue in worker.queues}
    served = [
        (
            [it for it in only if it in worker.queues or it not in named] if only else worker.queues,
            worker._registry,
        )
        for worker in workers
    ]
    if library := green_library():
        raise Unservable(
            f"{library} has monkey-patched this process, and `qd worker` needs real threads; import the "
            "handlers without the patch, and use --concurrency or async handlers instead"
        )
    try:
        return App([(queues, registry) for queues, registry in served if queues], clients)
    except ValueError as error:
        raise Unservable(str(error)) from None


def source_file(target: str) -> Path | None:
    """The file that a target names, unless it names a module."""
    where = target.rpartition(":")[0]
    if where.endswith(".py") or os.sep in where:
        return Path(os.path.expanduser(where.removesuffix(".py") + ".py"))
    return None


def _find(target: str) -> Worker:
    where, _, name = target.rpartition(":")
    file = source_file(target)
    if file and file.is_file():
        module = _import_file(file)
    else:
        module = _import(where.removeprefix("./").removesuffix(".py").replace(os.sep, "."), file)
    found = getattr(module, name, None)
    if not isinstance(found, Worker):
        raise Unservable(f"{where} has no Worker named {name!r}")
    if not found._registry.has_handlers:
        raise Unservable(f"{target} has no handlers: register one with @{name}.job(TYPE)")
    return found


def _import_file(file: Path) -> ModuleType:
    """Under the name by which the rest of the application would import it, so that it runs once."""
    file = Path(os.path.abspath(file))
    if "." in file.stem:
        raise Unservable(f"Python cannot import {file.name}, since its name has a second dot; rename it")
    root = file.parent
    while root.name.isidentifier() and (root / "__init__.py").exists():
        root = root.parent
    if _is_reached_from(Path.cwd(), file):
        sys.path.append(str(root))  # For the modules beside it.
        root = Path.cwd()
    else:
        sys.path.insert(0, str(root))
    if not _is_reached_from(root, file):
        top = file.relative_to(root).with_suffix("").parts[0]
        raise Unservable(f"{file} cannot be imported, as {top!r} is the name of another module; rename it")
    return importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))


def _is_reached_from(root: Path, file: Path) -> bool:
    """Whether its path below `root`, with dots for slashes, is a name that imports it."""
    if not file.is_relative_to(root) or not all(map(str.isidentifier, file.relative_to(root).parent.parts)):
        return False
    top = root / file.relative_to(root).parts[0]
    spec = importlib.util.find_spec(top.stem)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(place and os.path.realpath(place) == os.path.realpath(top) for place in places)


def _import(name: str, file: Path | None) -> ModuleType:
    if all(name.split(".")):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # One of the module's own imports: the traceback shows which.
    raise Unservable(
        f"no file {file}" if file else f"no module {name!r} in this directory or on Python's path"
    )
