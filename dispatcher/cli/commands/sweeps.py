"""The commands that sum up a sweep and run jobs again."""

from __future__ import annotations

import click

from dispatcher.api.views import SweepSummary
from dispatcher.cli.arguments.options import output_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.json_output import job_json
from dispatcher.cli.output.printing import note, print_json, print_table, say
from dispatcher.cli.selection import Selection, report_changes, selection_options
from dispatcher.model.states import JobState

_COPIES_SHOWN = 100


@click.command()
@click.argument("name", metavar="SWEEP")
@click.option(
    "--state",
    "states",
    type=click.Choice([state.value for state in JobState], case_sensitive=False),
    multiple=True,
    help="List only the copies in this state. It may be repeated.",
)
@click.option("-a", "--all", "everything", is_flag=True, help=f"List more than the first {_COPIES_SHOWN}.")
@output_option
def sweep(name: str, states: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Sum up a sweep: its counts by state, and each copy's values.

    SWEEP is its name, its id, or the id of one of its copies. A copy that was rerun is shown as its rerun.
    """
    summary = connect().sweep(name, state=states, limit=None if everything or as_json else _COPIES_SHOWN)
    if as_json:
        print_json(_sweep_json(summary))
        return
    total = sum(summary.counts.values())
    limit = f", at most {summary.max_running:,} at a time" if summary.max_running else ""
    say(
        f"{summary.name} ({summary.id}), of {summary.user} in the queue {summary.queue}",
        f"{total:,} {'copy' if total == 1 else 'copies'}{limit}: "
        + ", ".join(f"{count:,} {state}" for state, count in summary.counts.items()),
        "",
    )
    print_table(
        ("COPY", "ID", "STATE", "REASON", "CLUSTER", *summary.variables),
        (
            (
                *(copy.number, copy.job.id, copy.job.state, copy.job.reason, copy.job.cluster),
                *map(copy.values.get, summary.variables),
            )
            for copy in summary.copies
        ),
    )
    chosen = sum(summary.counts.get(JobState(state), 0) for state in set(states)) if states else total
    if not everything and chosen > len(summary.copies) == _COPIES_SHOWN:
        note(f"These are the first {_COPIES_SHOWN} of {chosen:,}. Add --all, or choose some with --state.")


@click.command()
@click.argument("names", nargs=-1, metavar="[JOB]...")
@selection_options
@click.option("--failed", is_flag=True, help="Only the jobs that have failed.")
@output_option
def rerun(chosen: Selection, failed: bool, as_json: bool) -> None:
    """Run finished jobs again, with the same name, copy number and values.

    The new job replaces the earlier one for `wait -l` and `after`. The jobs that were cancelled because the
    earlier one failed come back too. If you have used a sweep's name several times, it means the newest.

    \b
    dispatcher rerun -l sweep=train --failed
    """
    if bool(chosen.names) == bool(chosen.labels):
        raise click.UsageError("Name the jobs or choose them with -l KEY=VALUE: one of the two.")
    client = connect()
    people = chosen.submitters(client, include_finished=True)
    jobs = client.rerun(*chosen.names, **chosen.keywords, failed=failed, check=False)
    if jobs or jobs.refusals:
        report_changes(jobs, chosen, people, as_json)
        return
    if as_json:
        print_json([])
    chosen.note_people(people)
    note(f"No {'failed' if failed else 'finished'} job that you may rerun has those labels.")


def _sweep_json(summary: SweepSummary) -> dict[str, object]:
    return {
        "id": summary.id,
        "name": summary.name,
        "queue": summary.queue,
        "user": summary.user,
        "maxRunning": summary.max_running,
        "counts": dict(summary.counts),
        "copies": [
            {"copy": copy.number, "values": dict(copy.values), **job_json(copy.job)}
            for copy in summary.copies
        ],
    }
