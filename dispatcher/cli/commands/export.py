"""`export`: what really happened, as a scenario."""

from __future__ import annotations

import io
from itertools import takewhile

import click

from dispatcher.cli.arguments.options import check_period, output_option, since_option, until_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.printing import print_json, warn


@click.command()
@since_option
@until_option
@output_option
def export(since: float | None, until: float | None, as_json: bool) -> None:
    """Write the fleet and its recorded jobs as a scenario.

    Save it to a file, change a weight or add a cluster, and give it to `dispatcher simulate`, which shows
    each queue's waits beside those that were recorded.
    """
    from dispatcher.formats.scenario_writing import WARNING, as_one_value

    check_period(since, until)
    text = connect().export(since=since, until=until)
    for line in takewhile(lambda line: line.startswith("#"), io.StringIO(text)):
        if line.startswith(WARNING):
            warn(line.removeprefix(WARNING).rstrip())
    if as_json:
        print_json(as_one_value(text))
    else:
        # The text is written as bytes, since the file must be UTF-8 whatever the locale.
        click.echo(text.encode(), nl=False)
