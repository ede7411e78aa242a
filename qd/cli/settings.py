"""Commands for the settings of a queue or a tenant. A name's ending gives its unit."""

import json
from typing import Any

import click

from qd.cli import parameters
from qd.cli.connection import connected
from qd.cli.exits import Exit, Failure
from qd.cli.output import json_option, note, print_fields, print_json, report
from qd.cli.parameters import TENANT, given
from qd.cli.queue_names import checks_queue, exists
from qd.cli.tenants import Settings, look_up
from qd.cli.units import show_duration
from qd.settings.config import tenant_defaults
from qd.settings.parameter_types import Parsed, setting_from_text
from qd_client import Client


def _parse_setting(text: str) -> tuple[str, object]:
    name, value = parameters.parse_pair(text)
    name = name.replace("-", "_")
    return name, setting_from_text(name, value)


def _show_setting(name: str, value: Any) -> str:
    return show_duration(value) if name.endswith("_ms") else json.dumps(value)


@click.command()
@parameters.queue_argument
@click.argument("pairs", metavar="[NAME=VALUE]...", type=Parsed("setting", _parse_setting), nargs=-1)
@click.option("--tenant", type=TENANT, help="This tenant's concurrency, rate_per_s, weight and paused.")
@click.option("--reset", is_flag=True, help="First drop all of the tenant's own settings.")
@json_option
@connected
@checks_queue
def config(
    client: Client,
    queue: str,
    pairs: tuple[tuple[str, object], ...],
    tenant: str | None,
    reset: bool,
    as_json: bool,
) -> None:
    """Change the named settings of QUEUE, or of one of its tenants, and show them all.

    \b
    For example:
      qd config mail max_attempts=5 lease_ms=2m max_bytes=1GiB
      qd config mail tenant_concurrency=4 tenant_rate_per_s=0.5
      qd config mail --tenant acme weight=3 concurrency=10
    """
    if tenant:
        settings = _config_tenant(client, queue, tenant, dict(pairs), reset)
    elif reset:
        raise click.UsageError("--reset drops a tenant's own settings, so it needs --tenant.")
    else:
        settings = _config_queue(client, queue, dict(pairs))
    if as_json:
        print_json(settings)
    else:
        print_fields({name: _show_setting(name, value) for name, value in settings.items()})


def _settings_of(client: Client, queue: str) -> Settings:
    """Not by `configure`, which would create the queue, and needs the right to administer it."""
    settings: Settings = client.call("stats", queue=queue)["settings"]
    return settings


def _configure(client: Client, queue: str, **arguments: Any) -> Settings:
    settings: Settings = client.call("configure", queue=queue, **given(**arguments))["settings"]
    return settings


def _config_queue(client: Client, queue: str, changes: Settings) -> Settings:
    if "weight" in changes:
        raise click.UsageError("weight is a setting of a tenant, so it needs --tenant.")
    return _configure(client, queue, settings=changes) if changes else _settings_of(client, queue)


def _config_tenant(client: Client, queue: str, tenant: str, changes: Settings, reset: bool) -> Settings:
    found = None if changes or reset else look_up(client, queue, tenant)
    of_queue = _settings_of(client, queue)
    unless_own = tenant_defaults(of_queue)
    if misplaced := changes.keys() & of_queue.keys() - unless_own.keys():
        raise click.UsageError(
            f"{min(misplaced)} is a setting of the queue, so it cannot go with --tenant. "
            f"A tenant has {', '.join(unless_own)}."
        )
    if changes or reset:
        return _configure(client, queue, tenant=tenant, settings=changes, reset=reset)
    if found is None:
        note(f"{queue} has no tenant {tenant} now; a new one gets these settings.")
    return unless_own | (found["settings"] if found else {})


@click.command()
@parameters.queue_argument
@click.option("--tenant", type=TENANT, help="Only those of this tenant.")
@json_option
@connected
@checks_queue
def pause(client: Client, queue: str, tenant: str | None, as_json: bool) -> None:
    """Stop deliveries from QUEUE. Puts go on."""
    unknown = tenant and not look_up(client, queue, tenant)
    settings = _configure(client, queue, tenant=tenant, settings={"paused": True})
    report(settings, as_json, f"Paused tenant {tenant} of {queue}." if tenant else f"Paused {queue}.")
    if unknown:
        note("It has no messages waiting. If the name is wrong, 'qd resume' with it undoes this.")


@click.command()
@parameters.queue_argument
@click.option("--tenant", type=TENANT, help="Those of this tenant, which also lifts its hold.")
@json_option
@connected
@checks_queue
def resume(client: Client, queue: str, tenant: str | None, as_json: bool) -> None:
    """Start deliveries from QUEUE again."""
    if tenant:
        _resume_tenant(client, queue, tenant, as_json)
    elif not exists(client, queue) and not (settings := _settings_of(client, queue))["paused"]:
        report(settings, as_json, "Resumed nothing.")  # To configure it would create it, for good.
    else:
        report(_configure(client, queue, settings={"paused": False}), as_json, f"Resumed {queue}.")


def _resume_tenant(client: Client, queue: str, tenant: str, as_json: bool) -> None:
    if (found := look_up(client, queue, tenant)) is None:
        raise Failure(f"{queue} has no tenant {tenant}, so there is nothing to resume", Exit.NOTHING)
    # Even `paused: false` is a setting of its own, which would keep the tenant in existence for ever.
    only_paused = found["settings"].keys() == {"paused"}
    changes = {"paused": False} if found["paused"] and not only_paused else None
    settings = _configure(client, queue, tenant=tenant, settings=changes, reset=only_paused, lift_hold=True)
    lifted = ", and lifted its hold" if "hold_ends_at_ms" in found else ""
    report(settings, as_json, f"Resumed tenant {tenant} of {queue}{lifted}.")
    if _settings_of(client, queue)["paused"]:
        note("The queue itself is still paused.")
