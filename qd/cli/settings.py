"""Commands for a queue's settings. The daemon knows which exist; a name's ending gives its unit."""

import json
from typing import Any

import click

from qd.cli import parameters
from qd.cli.connection import connected
from qd.cli.output import json_option, print_fields, print_json, report
from qd.cli.units import parse_duration, show_duration
from qd.settings.parameter_types import Parsed, within_64_bits
from qd.settings.sizes import parse_size
from qd_client import Client


def _parse_setting(text: str) -> tuple[str, object]:
    name, value = parameters.parse_pair(text)
    name = name.replace("-", "_")
    if name.endswith("_ms") and not value.isdecimal():
        return name, within_64_bits(parse_duration(value))
    if name.endswith("_bytes"):
        return name, within_64_bits(parse_size(value))
    if value.lower() in ("true", "false"):
        return name, value.lower() == "true"
    try:
        return name, within_64_bits(int(value)) if value.lstrip("-").isdecimal() else float(value)
    except ValueError:
        return name, value


def _show_setting(name: str, value: Any) -> str:
    return show_duration(value) if name.endswith("_ms") else json.dumps(value)


@click.command()
@parameters.queue_argument
@click.argument("changes", metavar="[NAME=VALUE]...", type=Parsed("setting", _parse_setting), nargs=-1)
@json_option
@connected
def config(client: Client, queue: str, changes: tuple[tuple[str, object], ...], as_json: bool) -> None:
    """Change the named settings of QUEUE, and show them all.

    For example: qd config mail max_attempts=5 lease_ms=2m max_bytes=1GiB
    """
    if changes:
        settings = client.call("configure", queue=queue, settings=dict(changes))["settings"]
    else:  # `configure` would create the queue, and needs the right to administer it.
        settings = client.call("stats", queue=queue)["settings"]
    if as_json:
        print_json(settings)
    else:
        print_fields({name: _show_setting(name, value) for name, value in settings.items()})


@click.command()
@parameters.queue_argument
@json_option
@connected
def pause(client: Client, queue: str, as_json: bool) -> None:
    """Stop deliveries from QUEUE. Puts go on."""
    result = client.call("configure", queue=queue, settings={"paused": True})
    report(result["settings"], as_json, f"Paused {queue}.")


@click.command()
@parameters.queue_argument
@json_option
@connected
def resume(client: Client, queue: str, as_json: bool) -> None:
    """Start deliveries from QUEUE again."""
    result = client.call("configure", queue=queue, settings={"paused": False})
    report(result["settings"], as_json, f"Resumed {queue}.")
