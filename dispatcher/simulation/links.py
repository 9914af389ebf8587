"""Ties a scenario's jobs to their sweeps and to the jobs before them, as the server does for a submission.

Unlike there, a job may wait for one that is submitted later, and a sweep's copies may arrive one by one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from dispatcher.formats.scenario import ScenarioJob
from dispatcher.model.changes import Changes
from dispatcher.model.checks import quoted
from dispatcher.model.dependency_graph import LocalTarget, local_targets
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Job
from dispatcher.model.pipelines import Condition, Dependency, LinkRecords, Links, Sweep, gate_id, sweep_id
from dispatcher.model.states import JobState


def has_links(entries: Sequence[ScenarioJob]) -> bool:
    return any(entry.spec.after or entry.spec.max_running for entry in entries)


class ScenarioLinks:
    def __init__(self, entries: Sequence[ScenarioJob]) -> None:
        """Raises `Invalid` for an unknown name or a circle."""
        self._specs = [entry.spec for entry in entries]
        groups: dict[str, list[int]] = defaultdict(list)
        for index, entry in enumerate(entries):
            if entry.sweep:
                groups[entry.sweep].append(index)
        self._targets = local_targets(self._specs, groups)
        for index, spec in enumerate(self._specs):
            for place, each in enumerate(spec.after):
                if each.job not in self._targets:
                    raise Invalid(
                        f"jobs[{index}].after[{place}]", f"the scenario has no job {quoted(each.job)}"
                    )
        self._sweep_of: dict[int, str] = {}  # by entry
        self._new_sweeps: dict[str, Sweep] = {}  # those of which no copy has been submitted yet
        alone = {index: (spec.name, [index]) for index, spec in enumerate(self._specs) if spec.is_sweep}
        for number, (name, members) in (alone | dict(enumerate(groups.items(), len(entries)))).items():
            specs, key = [self._specs[index] for index in members], sweep_id(str(number))
            most = min((spec.max_running for spec in specs if spec.max_running), default=None)
            copies = sum(spec.job_count for spec in specs)
            self._new_sweeps[key] = Sweep(key, number, name, "", specs[0].queue, copies, most)
            self._sweep_of |= dict.fromkeys([number, *members], key)
        self._outcomes: dict[str, JobState] = {}

    def link(self, arrivals: Sequence[tuple[Job, LocalTarget]]) -> LinkRecords:
        """Sets the links of jobs that arrive together. Each comes with its entry and its copy number."""
        records = LinkRecords()
        gates: dict[int, str] = {}  # by entry
        shared: dict[tuple[Dependency, ...], str] = {}
        for job, place in arrivals:
            after, sweep = self._specs[place.entry].after, self._sweep_of.get(place.entry, "")
            if after and place.entry not in gates:
                gates[place.entry] = gate = shared.setdefault(after, gate_id(job.id))
                for index, each in enumerate(dict.fromkeys(after) if gate == gate_id(job.id) else ()):
                    target = self._target_id(self._targets[each.job])
                    records.conditions.append(
                        Condition(gate, index, target, each.job, each.when, self._outcomes.get(target))
                    )
            if sweep in self._new_sweeps:
                records.sweeps.append(self._new_sweeps.pop(sweep))
            job.links = Links(sweep, gates.get(place.entry, ""), origin=self._target_id(place))
        return records

    def note_endings(self, changes: Changes) -> None:
        self._outcomes.update(
            (job.links.origin, job.state) for job in changes.jobs.values() if job.state.final
        )
        self._outcomes.update((each.id, each.outcome) for each in changes.sweeps.values() if each.outcome)

    def _target_id(self, target: LocalTarget) -> str:
        """A job has no id until it is submitted, so it is awaited under an origin that names its entry."""
        is_sweep = target.entry >= len(self._specs) or self._specs[target.entry].is_sweep
        if is_sweep and target.copy is None:
            return self._sweep_of[target.entry]
        return f"{target.entry}/{target.copy or 0}"
