"""Reads what a cluster should be running. Agents are told only this, so they see only committed state."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from sqlalchemy import Connection, Text, bindparam, case, cast, or_, select

from dispatcher.api.agents import Position
from dispatcher.model.nodes import Toleration
from dispatcher.model.reports import Assignment
from dispatcher.model.specs import JobSpec
from dispatcher.model.states import AttemptState, PodState
from dispatcher.store.bulk import AnyRow
from dispatcher.store.queries.lease import position
from dispatcher.store.queries.loading import load_settings
from dispatcher.store.schema.documents import JOB_SPEC, POD
from dispatcher.store.schema.tables import attempts, jobs, specs

_ByFlavor = Mapping[str, tuple[Toleration, ...]]

_RUN = (AttemptState.STARTING, AttemptState.RUNNING)
_STOP = (AttemptState.STOPPING, AttemptState.ABANDONED)
_TO_RUN = or_(*(attempts.c.state == state for state in _RUN))
_ATTEMPTS = (
    select(
        *attempts.c["id", "job_id", "number", "cluster", "state", "running_at", "unconfirmed"],
        *jobs.c["name", "seq", "spec_id"],
        case((_TO_RUN, attempts.c.pods)).label("pods"),
        case((_TO_RUN, cast(specs.c.spec, Text))).label("spec"),
    )
    .select_from(attempts.join(jobs).join(specs))
    .where(attempts.c.id.in_(bindparam("ids")))
    .order_by(jobs.c.seq)
)


@dataclass(frozen=True, slots=True)
class ClusterAssignments:
    position: Position
    live: dict[str, Assignment]  # By the attempt's id.
    ended: set[str]


def live_attempt_ids(connection: Connection, cluster: str) -> list[str]:
    query = select(attempts.c.id).where(attempts.c.live, attempts.c.cluster == cluster)
    return list(connection.scalars(query.order_by(attempts.c.admitted_at)))


def read_assignments(connection: Connection, cluster: str, ids: Sequence[str]) -> ClusterAssignments:
    """Sorts these attempts into live and ended. Claims and other clusters' attempts are in neither."""
    if not ids:  # Each heartbeat takes this path.
        return ClusterAssignments(position(connection), {}, set())
    found = [row for row in connection.execute(_ATTEMPTS, {"ids": ids}).all() if row.cluster == cluster]
    load_spec = cache(lambda text: JOB_SPEC.load(json.loads(text)))
    tolerations = cache(partial(_flavor_tolerations, connection))  # It is read only if a pod has a flavor.
    stops = {row.id: Assignment(row.id, run=False) for row in found if row.state in _STOP}
    runs = {
        row.id: _run_assignment(row, load_spec(row.spec), tolerations) for row in found if row.state in _RUN
    }
    ended = {row.id for row in found if row.state == AttemptState.ENDED}
    return ClusterAssignments(position(connection), stops | runs, ended)


def _flavor_tolerations(connection: Connection) -> _ByFlavor:
    return {flavor.name: flavor.tolerations for flavor in load_settings(connection).flavors}


def _run_assignment(row: AnyRow, spec: JobSpec, tolerations: Callable[[], _ByFlavor]) -> Assignment:
    pods = tuple(pod for pod in map(POD.load, row.pods) if pod.state is not PodState.GONE)
    flavors = {pod.flavor for pod in pods if pod.flavor}
    return Assignment(
        attempt=row.id,
        run=True,
        job=row.job_id,
        job_name=row.name,
        number=row.number,
        copy=row.seq - row.spec_id,
        spec=spec,
        pods=pods,
        tolerations={flavor: listed for flavor in flavors if (listed := tolerations().get(flavor))},
        # After a restore, an unconfirmed attempt may have run and ended since the backup, and its agent may
        # have forgotten it. It must not run again.
        launched=row.running_at is not None or row.unconfirmed,
    )
