"""One self-contained HTML page about a simulation."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from dispatcher.model.resources import CPU, PODS, Amounts, Resources, counts_bytes
from dispatcher.model.wording import duration_text
from dispatcher.simulation import charts
from dispatcher.simulation.charts import Chart
from dispatcher.simulation.summary import (
    Distribution,
    Summary,
    distribution,
    largest_capacities,
    still_waiting,
    wait_of,
)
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
    environment.filters.update(duration=duration_text, percent="{:.1%}".format, number="{:,}".format)
    use = summary.overall.utilisation
    busiest = max((name for name in use if name != PODS and use[name]), key=use.__getitem__, default=PODS)
    resources = [name for name in use if name != PODS]
    charted = sorted((name for name in resources if use[name]), key=lambda name: name != busiest)
    waiting = still_waiting(timeline)
    samples = [*timeline.samples, timeline.last]
    capacities = largest_capacities(timeline, summary)
    return environment.get_template("report.html").render(
        title=title,
        summary=summary,
        resource=busiest,
        unit=" (GiB)" if counts_bytes(busiest) else "",
        clusters=list(_cluster_charts(timeline, capacities, samples, charted or [PODS])),
        resources=resources,
        waiting=waiting,
        waiting_by_reason=Counter(job.reason for job in waiting).most_common(),
        quarantines=timeline.quarantines,
        queues=list(
            _queue_charts(samples, busiest, Resources.total((each, 1) for each in capacities.values()))
        ),
        sizes=list(_waits_by_size(timeline, busiest)),
        plot=charts,
    )


def _cluster_charts(
    timeline: Timeline, capacities: dict[str, Amounts], samples: list[Sample], resources: list[str]
) -> Iterator[Chart]:
    """Charts what pods used, as the summary counts it. The scheduler's view lags on a silent cluster."""
    times = [sample.time for sample in samples]
    changes = _changes_in_use(timeline)
    for history in zip(*(sample.clusters for sample in samples), strict=True):
        cluster = history[-1].cluster.spec.name
        capacity = capacities[cluster]
        for name in (name for name in resources if capacity.get(name)):
            total = _integral(changes[cluster, name], times) / capacity[name]
            used = (np.diff(total) / np.diff(times)).round(6).tolist() or [0]
            mean = total[-1] / (times[-1] or 1)
            whole = f"{_in_display_units(name, capacity[name]):,g}{' GiB' * counts_bytes(name)}"
            yield charts.over_time(
                title=cluster,
                note=f"{name}, {mean:.1%} of {whole}",
                times=times,
                area=used,
                line=[mean],
                label="{:.0%}".format,
                highest=1,
                shaded=[not status.connected or status.cluster.cordoned for status in history],
            )


def _changes_in_use(timeline: Timeline) -> defaultdict[tuple[str, str], Counter[float]]:
    """For each cluster and resource, by how much its use changed at each time."""
    changes: defaultdict[tuple[str, str], Counter[float]] = defaultdict(Counter)
    for job in timeline.jobs:
        requests = {pods.name: pods.shape.requests for pods in job.terms.gang.sets}
        for attempt in job.attempts:
            for (pods, start, end), count in Counter((p.set, p.start, p.end) for p in attempt.pods).items():
                for name, amount in requests[pods].items():
                    changes[attempt.cluster, name][start] += amount * count
                    changes[attempt.cluster, name][timeline.last.time if end is None else end] -= (
                        amount * count
                    )
    return changes


def _integral(changes: Counter[float], times: list[float]) -> NDArray[np.float64]:
    """The use, summed over time from the start up to each of the times."""
    moments = sorted({0.0, *changes})
    levels = np.cumsum([changes[moment] for moment in moments], dtype=float)
    return np.asarray(np.interp(times, moments, [0, *np.cumsum(levels[:-1] * np.diff(moments))]))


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
