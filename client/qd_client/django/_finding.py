"""From the name in a message to a task. A message can neither call nor import anything else."""

import ast
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import cast

from django.apps import apps
from django.tasks import Task

from qd_client.django._messages import AnyTask
from qd_client.worker import GiveUp
from qd_client.worker._host.app import UnknownJobType


def find_task(path: str) -> AnyTask:
    """Raises `UnknownJobType` where a newer release of the project may have it, and otherwise `GiveUp`."""
    module, _, name = path.rpartition(".")
    if all(map(str.isidentifier, path.split("."))) and module and _may_import(module, name):
        members = vars(importlib.import_module(module))
        # `renamed = task(function)` has the function's path.
        for member in [members.get(name), *members.values()]:
            # `isinstance` would wake lazy proxies.
            if issubclass(type(member), Task) and (task := cast(AnyTask, member)).module_path == path:
                return task
        if name in members:
            raise GiveUp(f"{path!r} is not marked with @task")
    raise UnknownJobType(
        f"this process knows no task {path!r}; if it exists, import its module in an AppConfig.ready()"
    )


def import_task_modules() -> None:
    """So that a broken one stops the start. A library's module of that name may be meant for Celery."""
    for app in apps.get_app_configs():
        if _imports_django_tasks(_parsed(module := f"{app.name}.tasks")):
            importlib.import_module(module)


def _may_import(module: str, name: str) -> bool:
    """Importing runs code, so the source must first show that it is meant to hold this task."""
    if module in sys.modules:
        return True
    tree = _parsed(module)
    functions = (it for it in ast.walk(tree) if isinstance(it, ast.FunctionDef | ast.AsyncFunctionDef))
    is_of_app = any(f"{module}.".startswith(f"{app.name}.tasks.") for app in apps.get_app_configs())
    return any(it.name == name for it in functions) and (is_of_app or _imports_django_tasks(tree))


def _parsed(module: str) -> ast.Module:
    """Empty if there is no such source. Unlike `find_spec`, this imports no package on the way."""
    top, *below = module.split(".")
    spec = importlib.util.find_spec(top) if top != "__main__" else None
    files = [Path(spec.origin)] if spec and spec.origin and not below else []
    for folder in (spec and spec.submodule_search_locations) or ():
        files += [Path(folder, *below, "__init__.py"), Path(folder, *below).with_suffix(".py")]
    file = next((it for it in files if it.suffix == ".py" and it.is_file()), None)
    return ast.parse(file.read_bytes(), file) if file else ast.parse("")


def _imports_django_tasks(tree: ast.Module) -> bool:
    imported = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported += [f"{prefix}{alias.name}." for alias in node.names]
    return any(name.startswith("django.tasks.") for name in imported)
