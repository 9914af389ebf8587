"""One self-contained HTML page about a simulation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from dispatcher.model.resources import CPU, PODS, Resources, counts_bytes
from dispatcher.simulation import charts
from dispatcher.simulation.charts import Chart
from dispatcher.simulation.summary import Distribution, Summary, distribution, fleet_capacity, wait_of
from dispatcher.simulation.timeline import Sample, Timeline


@dataclass(frozen=True, slots=True)
class SizeClass:
    label: str
    jobs: int
    wait: Distribution


def render(title: str, timeline: Timeline, summary: Summary) -> str:
    environment = Environment(
        loader=PackageLoader("dispatcher.simulation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(duration=charts.duration_label, percent="{:.1%}".format, number="{:,}".format)
    use = summary.overall.utilisation
    busiest = max((name for name in use if name != PODS and use[name]), key=use.__getitem__, default=PODS)
    samples = [*timeline.samples, timeline.last]
    return environment.get_template("report.html").render(
        title=title,
        summary=summary,
        resource=busiest,
        unit=" (GiB)" if counts_bytes(busiest) else "",
        clusters=list(_cluster_charts(samples, busiest)),
        queues=list(_queue_charts(samples, busiest, fleet_capacity(timeline))),
        sizes=list(_waits_by_size(timeline, busiest)),
        plot=charts,
    )


def _cluster_charts(samples: list[Sample], busiest: str) -> Iterator[Chart]:
    times = [sample.time for sample in samples]
    for history in zip(*(sample.clusters for sample in samples), strict=True):
        capacity = history[-1].capacity
        used = {
            name: [1 - status.available[name] / whole for status in history]
            for name, whole in capacity.items()
            if whole
        }
        # A cluster that lacks the fleet's busiest resource is charted by its own busiest one.
        if name := busiest if busiest in used else max(used, key=lambda name: sum(used[name]), default=""):
            open_for_jobs = [float(status.connected and not status.cluster.cordoned) for status in history]
            note = f"{name}, of {_in_display_units(name, capacity[name]):,g}{' GiB' * counts_bytes(name)}"
            title = history[-1].cluster.spec.name
            yield charts.over_time(
                title=title,
                note=note,
                times=times,
                area=used[name],
                line=open_for_jobs,
                label="{:.0%}".format,
            )


def _queue_charts(samples: list[Sample], busiest: str, capacity: Resources) -> Iterator[Chart]:
    times = [sample.time for sample in samples]
    for history in zip(*(sample.queues for sample in samples), strict=True):
        peaks = {name: max(status.deserved[name] for status in history) / capacity[name] for name in capacity}
        if not any(peaks.values()):
            continue
        name = busiest if peaks.get(busiest) else max(peaks, key=lambda name: (name != PODS) * peaks[name])
        allocated = [_in_display_units(name, status.allocated[name]) for status in history]
        deserved = [_in_display_units(name, status.deserved[name]) for status in history]
        spec = history[-1].spec
        note = f"{name}{' (GiB)' * counts_bytes(name)}, weight {spec.weight:g}"
        title = f"{spec.parent} / {spec.name}" if spec.parent else spec.name
        yield charts.over_time(title=title, note=note, times=times, area=allocated, line=deserved)


def _waits_by_size(timeline: Timeline, resource: str) -> Iterator[SizeClass]:
    end = timeline.last.time
    waits = defaultdict(list)
    for job in timeline.jobs:
        if job.submit <= end:
            size = int(_in_display_units(resource, job.terms.gang.requests(job.terms.gang.minimum)[resource]))
            waits[size.bit_length()].append(wait_of(job, end))
    for bits, values in sorted(waits.items()):
        label = ("under 1", "1")[bits] if bits < 2 else f"{2 ** (bits - 1):,} to {2**bits - 1:,}"
        if wait := distribution(values):
            yield SizeClass(label, len(values), wait)


def _in_display_units(resource: str, amount: int) -> float:
    return amount / (1000 if resource == CPU else 2**30 if counts_bytes(resource) else 1)
