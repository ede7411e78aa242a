"""The command line of `python -m bench`."""

import click

from bench import figures, offered, postgres, profiling, scale, throughput
from bench.workers import race

COMMANDS = [
    throughput.quick,
    throughput.compare,
    throughput.slow_sync,
    throughput.http,
    race.workers,
    offered.latency,
    offered.ramp,
    profiling.profile,
    scale.scale,
    postgres.postgres,
    figures.figures,
]


@click.group(
    commands=COMMANDS,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.pass_context
def main(context: click.Context) -> None:
    """Measure qd. Tables go to standard output as Markdown, and with JSON and charts to --dir."""
    if context.invoked_subcommand is None:
        context.invoke(throughput.quick)
