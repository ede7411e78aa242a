"""The `qd` command. A command's module is imported only when it runs, so that every command starts fast."""

import importlib
import io
import logging
import os
import sys
from difflib import get_close_matches
from typing import Any

import click

from qd import __version__
from qd.cli.exits import Exit, Failure, one_line_errors
from qd.cli.installation import require_own_client

__all__ = ["main"]

# Section of `qd -h` -> command -> ("module:attribute" under qd.cli, summary).
_SECTIONS = {
    "Run": {
        "serve": ("serve:serve", "Run the daemon."),
        "worker": ("worker:worker", "Run a handler for each message."),
        "token": ("token:token", "Make an access token."),
    },
    "Send and receive": {
        "put": ("send:put", "Add messages (also: enqueue)."),
        "pop": ("receive:pop", "Remove the next message and print it (also: dequeue)."),
        "take": ("receive:take", "Lease the next message."),
        "ack": ("leases:ack", "Finish leased messages."),
        "nack": ("leases:nack", "Fail leased messages, so that they are retried."),
        "release": ("leases:release", "Give leased messages back untried, or snooze them."),
        "extend": ("leases:extend", "Keep a lease for longer."),
        "progress": ("leases:progress", "Report how far a leased message has come."),
        "cancel": ("edit:cancel", "Withdraw a message by id or key."),
        "reschedule": ("edit:reschedule", "Change when a message is due, or its priority."),
    },
    "Look": {
        "ls": ("status:ls", "List the queues."),
        "stats": ("status:stats", "Show the figures of the daemon or of one queue."),
        "tenants": ("tenants:tenants", "Show a queue's deepest tenants, and what holds them."),
        "top": ("top:top", "Watch the queues live."),
        "peek": ("browse:peek", "Show messages by row."),
        "cat": ("browse:cat", "Print every body."),
        "get": ("browse:get", "Tell what became of a message, by id or key."),
        "find": ("browse:find", "Search by key, group, tenant, header or error."),
        "ping": ("status:ping", "Check that the daemon answers."),
    },
    "Find out what is wrong": {
        "attention": ("attention:attention", "Say what needs attention, and what cures it."),
        "errors": ("causes:errors", "Group a queue's dead letters by cause."),
        "activity": ("running:activity", "Show the last hour, and when a backlog will be drained."),
        "clients": ("running:clients", "List who is connected, and what each holds."),
        "audit": ("running:audit", "Show who purged, deleted or changed what."),
    },
    "Change a queue": {
        "config": ("settings:config", "Show or change the settings of a queue or a tenant."),
        "pause": ("settings:pause", "Stop deliveries."),
        "resume": ("settings:resume", "Start deliveries again."),
        "insert": ("send:insert", "Add a message at a row."),
        "rm": ("edit:rm", "Remove messages by row and print them."),
        "redrive": ("edit:redrive", "Send dead messages back to ready."),
        "purge": ("edit:purge", "Remove every message in a state, or dead ones by error."),
        "delete": ("edit:delete", "Remove a queue with its settings and messages."),
        "export": ("transfer:export", "Write messages as JSON Lines."),
        "import": ("transfer:import_", "Add messages from JSON Lines."),
        "forward": ("forward:forward", "Move messages to another daemon or queue, exactly once."),
    },
    "Flows": {
        "flows": ("flows:flows", "List the flows."),
        "flow": ("flows:flow", "Follow a flow, see what failed, and cancel or resume it."),
    },
    "Schedules and topics": {
        "schedule": ("schedules:schedule", "Put a message at set times: add, ls, rm, run, pause, resume."),
        "publish": ("topics:publish", "Add a message to each queue that subscribes to a topic."),
        "subscribe": ("topics:subscribe", "Give a queue a copy of what is published to a topic."),
        "unsubscribe": ("topics:unsubscribe", "End a subscription."),
        "subscriptions": ("topics:subscriptions", "List the subscriptions."),
    },
    "Storage": {
        "compact": ("status:compact", "Reclaim disk space now."),
        "backup": ("storage:backup", "Copy the data of a daemon, running or stopped."),
        "restore": ("storage:restore", "Make a data directory from a backup."),
        "verify": ("storage:verify", "Check every checksum of a stopped directory or a backup."),
        "repair": ("storage:repair", "Salvage a damaged directory into a new one."),
        "accept-loss": ("loss:accept_loss", "Serve a PostgreSQL log that has lost commits."),
        "log": ("storage:log", "Print the operations in the log."),
    },
}
_TARGETS = {name: target for section in _SECTIONS.values() for name, (target, _) in section.items()}
_ALIASES = {"enqueue": "put", "dequeue": "pop"}


def _log_verbosely(_context: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted:
        logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
        for package in ("qd", "qd_client"):
            logging.getLogger(package).setLevel(logging.DEBUG)


_verbose_option = click.option(
    "-v", "--verbose", is_flag=True, expose_value=False, callback=_log_verbosely, help="Log each step."
)


def _prepare_streams() -> None:
    """A stream that the shell closed is None. Without its output, a pop would lose the message."""
    if sys.stdout is None:
        raise Failure(f"standard output is closed; to discard it, redirect it to {os.devnull}", Exit.USAGE)
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115 - lives as long as the process
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # An export must not depend on the locale.


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_TARGETS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        target = _TARGETS.get(_ALIASES.get(cmd_name, cmd_name))
        if target is None:
            # click suggests only among the commands that it has loaded.
            if not ctx.resilient_parsing and (close := get_close_matches(cmd_name, _TARGETS, 1)):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
            return None
        module, attribute = target.split(":")
        command: click.Command = getattr(importlib.import_module(f"qd.cli.{module}"), attribute)
        for each in (command, *(command.commands.values() if isinstance(command, click.Group) else ())):
            if not any("-v" in parameter.opts for parameter in each.params):
                _verbose_option(each)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _TARGETS))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        require_own_client()
        _prepare_streams()
        with one_line_errors():
            return super().invoke(ctx)


@click.group(
    "qd",
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Run 'qd COMMAND -h' for a command's options.",
)
@_verbose_option
@click.version_option(__version__, message="qd %(version)s")
def main() -> None:
    """A durable queue daemon: a reply means it is on disk."""
