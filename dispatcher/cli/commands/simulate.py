"""`simulate`: a scenario on a virtual clock."""

from __future__ import annotations

import sys
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dispatcher.cli.arguments.completion import complete_files
from dispatcher.cli.arguments.options import DURATION, output_option
from dispatcher.cli.output.printing import note, print_json, say, table, warn
from dispatcher.model.errors import Invalid
from dispatcher.model.resources import PODS
from dispatcher.model.wording import counted, duration_text

if TYPE_CHECKING:
    from dispatcher.cli.output.json_output import Json
    from dispatcher.simulation.simulator import Simulation
    from dispatcher.simulation.summary import Statistics, Summary
    from dispatcher.simulation.timeline import SimulatedJob, Timeline


@click.command()
@click.argument("scenario", shell_complete=complete_files)
@click.option(
    "--until",
    type=DURATION,
    help="Stop at this time. Default: the scenario's `until`, or when nothing more can happen.",
)
@click.option(
    "--report",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    metavar="FILE.html",
    help="Also write a page of charts.",
)
@output_option
def simulate(scenario: str, until: float | None, report: Path | None, as_json: bool) -> None:
    """Run a scenario on a virtual clock, with no server."""
    from dispatcher.formats.fleet_warnings import mismatch_warnings
    from dispatcher.formats.parsing.documents import FileError, read_bytes
    from dispatcher.formats.scenario import read_scenario
    from dispatcher.simulation.simulator import Simulation
    from dispatcher.simulation.summary import summarise

    if report and not report.parent.is_dir():
        raise click.BadParameter(
            f"there is no folder {report.parent}; create it first", param_hint="--report"
        )
    if report and report.resolve() == Path(scenario).resolve():
        raise click.BadParameter(
            "that would overwrite the scenario; name another file", param_hint="--report"
        )
    try:
        content = read_scenario(read_bytes(scenario), scenario)
        simulation = Simulation(content, sampled=bool(report))
    except Invalid as error:
        raise FileError(scenario, None, str(error)) from error
    for warning in content.fleet.warnings() + mismatch_warnings(content.fleet, content.fleet.nodes):
        warn(warning)
    until = content.until if until is None else until
    timeline = _run_with_progress(simulation, until) if sys.stderr.isatty() else simulation.run(until)
    summary = summarise(timeline)
    if report:
        from dispatcher.simulation.report import render

        report.write_text(render(Path(scenario).name, timeline, summary), encoding="utf-8", errors="replace")
        note(f"Wrote {report}")
    if as_json:
        print_json(_timeline_json(timeline, summary))
    else:
        say(*_summary_lines(timeline, summary))


def _run_with_progress(simulation: Simulation, until: float | None) -> Timeline:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("Jobs finished", total=len(simulation.jobs))
        return simulation.run(until, lambda: progress.update(task, completed=simulation.finished))


def _summary_lines(timeline: Timeline, summary: Summary) -> list[str]:
    from dispatcher.simulation.summary import still_waiting

    overall = summary.overall
    states = ", ".join(f"{count:,} {state}" for state, count in overall.states.items())
    resources = [name for name in overall.utilisation if name != PODS]
    header = ["QUEUE", "JOBS", "MEAN WAIT", "P95 WAIT", "MAX WAIT", "EVICTIONS", "LOST WORK"]
    rows = [
        [
            name,
            statistics.jobs,
            *(map(duration_text, (wait.mean, wait.p95, wait.max)) if (wait := statistics.wait) else [""] * 3),
            statistics.evictions,
            f"{statistics.lost_work:.2%}",
            *(f"{statistics.utilisation[resource]:.1%}" for resource in resources),
        ]
        for name, statistics in (*summary.queues.items(), ("(all)", overall))
    ]
    lines = [
        f"{counted(overall.jobs, 'job')} in {duration_text(summary.duration)}" + (states and f": {states}"),
        "",
    ]
    lines += table([*header, *(f"USE OF {name}" for name in resources)], rows)
    if summary.pools:
        rows = [
            [p.pool, p.cluster, p.nodes_added, p.most_nodes, f"{p.node_hours:,.1f}"] for p in summary.pools
        ]
        lines += ["", *table(["POOL", "CLUSTER", "NODES ADDED", "MOST AT ONCE", "NODE-HOURS"], rows)]
    if overall.recorded_wait:
        lines += ["", *_comparison_lines(summary)]
    if spans := timeline.quarantines:
        rows = [
            [q.node, q.cluster, duration_text(q.start), duration_text(q.until - q.start)] for q in spans[:10]
        ]
        lines += ["", *table(["QUARANTINED", "CLUSTER", "AT", "FOR"], rows)]
        lines += [f"and {len(spans) - 10:,} more; -o json lists them all"] * (len(spans) > 10)
    waiting = [[job.name, job.queue, job.reason] for job in still_waiting(timeline)]
    if waiting:
        lines += ["", *table(["STILL WAITING", "QUEUE", "REASON"], waiting[:10])]
        lines += [f"and {len(waiting) - 10:,} more; -o json lists every job"] * (len(waiting) > 10)
    return lines


def _comparison_lines(summary: Summary) -> list[str]:
    rows = [
        [
            name,
            *(
                f"{duration_text(real)} -> {duration_text(simulated)}"
                for real, simulated in zip(
                    astuple(statistics.recorded_wait), astuple(statistics.wait), strict=True
                )
            ),
        ]
        for name, statistics in (*summary.queues.items(), ("(all)", summary.overall))
        if statistics.recorded_wait and statistics.wait
    ]
    return ["Waits, recorded -> simulated:", *table(["QUEUE", "MEAN", "MEDIAN", "P95", "MAX"], rows)]


def _timeline_json(timeline: Timeline, summary: Summary) -> Json:
    from dispatcher.cli.output.json_output import cluster_json, queue_json

    return {
        "jobs": list(map(_job_json, timeline.jobs)),
        "queues": list(map(queue_json, timeline.last.queues)),
        "clusters": list(map(cluster_json, timeline.last.clusters)),
        "quarantines": list(map(asdict, timeline.quarantines)),
        "addedNodes": [
            {"cluster": n.cluster, "pool": n.pool.name, "node": n.node, "start": n.start, "end": n.end}
            for n in timeline.added_nodes
        ],
        "summary": {
            "duration": summary.duration,
            "nodeHours": summary.node_hours,
            "pools": [
                {
                    "cluster": each.cluster,
                    "name": each.pool,
                    "nodesAdded": each.nodes_added,
                    "mostNodes": each.most_nodes,
                    "nodeHours": each.node_hours,
                }
                for each in summary.pools
            ],
            **_statistics_json(summary.overall),
            "queues": [
                {"name": name, **_statistics_json(statistics)} for name, statistics in summary.queues.items()
            ],
        },
    }


def _job_json(job: SimulatedJob) -> Json:
    return {
        "name": job.name,
        "queue": job.queue,
        "user": job.user,
        "submit": job.submit,
        "recordedWait": job.recorded_wait,
        "state": job.state,
        "reason": job.reason,
        "attempts": [
            {
                "cluster": attempt.cluster,
                "flavor": attempt.flavor or None,
                "start": attempt.start,
                "end": attempt.end,
                "outcome": attempt.outcome,
                "pods": [
                    {"set": p.set, "node": p.node, "flavor": p.flavor or None, "start": p.start, "end": p.end}
                    for p in attempt.pods
                ],
            }
            for attempt in job.attempts
        ],
    }


def _statistics_json(statistics: Statistics) -> Json:
    return {
        "jobs": statistics.jobs,
        "states": statistics.states,
        "wait": statistics.wait and asdict(statistics.wait),
        "recordedWait": statistics.recorded_wait and asdict(statistics.recorded_wait),
        "delay": statistics.delay and asdict(statistics.delay),
        "evictions": statistics.evictions,
        "utilisation": statistics.utilisation,
        "lostWork": statistics.lost_work,
    }
