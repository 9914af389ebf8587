"""Adding up resource-hours from the stored attempts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from dispatcher.model.accounting import LABEL_PREFIX, UsageReport, UsageRow, charges, check_grouping
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Attempt
from dispatcher.model.measurements import UseTotal
from dispatcher.server.auth.access import Caller
from dispatcher.server.leader.leader import Leader
from dispatcher.store.queries.history import HistoryPages, JobHistory, Window, pruned_in
from dispatcher.store.queries.use_totals import read_totals

_ByAttempt = Mapping[str, Sequence[UseTotal]]
_Hours = defaultdict[str, defaultdict[str, float]]  # By row, and then by resource.


async def usage_report(
    leader: Leader, caller: Caller, by: str, unsaved: _ByAttempt, *, since: float | None, until: float | None
) -> UsageReport:
    check_grouping(by)
    start, end = await committed_span(leader, since=since, until=until)
    totals = _UsageTotals(
        Window(since=start, until=end, queues=caller.queues, only_started=True), by, unsaved
    )
    while totals.pages.more:
        await leader.storage.read_history(totals.add_page)
    return await leader.storage.read_history(totals.report, since)


async def committed_span(leader: Leader, *, since: float | None, until: float | None) -> tuple[float, float]:
    """Returns the period, cut off at the present, once everything that happened in it is committed."""
    now = leader.clock.now()
    if since is not None and until is not None and since > until:
        raise Invalid("since", "is after `until`; swap them")
    if since is not None and since > now:
        raise Invalid("since", "is in the future; give a time that has passed")
    await leader.committed()
    return since or 0, now if until is None else min(until, now)


class _UsageTotals:
    """Running totals over pages of jobs. Its methods run on a reader's thread, one at a time."""

    def __init__(self, window: Window, by: str, unsaved: _ByAttempt) -> None:
        self._unsaved = unsaved
        self._window = window
        self._by = by
        self.pages = HistoryPages(
            window, by.removeprefix(LABEL_PREFIX) if by.startswith(LABEL_PREFIX) else None
        )
        self._jobs: Counter[str] = Counter()
        self._hours: _Hours = defaultdict(lambda: defaultdict(float))
        self._used: _Hours = defaultdict(lambda: defaultdict(float))
        self._measured: _Hours = defaultdict(lambda: defaultdict(float))

    def add_page(self, connection: Connection) -> None:
        since, until = self._window.since, self._window.until
        records = self.pages.read(connection)
        totals = read_totals(
            connection, [each.id for record in records for each in record.attempts], self._unsaved
        )
        for record in records:
            charged = set()
            for attempt in record.attempts:
                payer = self._payer(record, attempt)
                for flavor, resource, amount_seconds in charges(attempt, since, until):
                    name = flavor if self._by == "flavor" else payer
                    self._hours[name][resource] += amount_seconds / 3600
                    charged.add(name)
                for total in totals.get(attempt.id, ()):
                    self._add_use(total.flavor if self._by == "flavor" else payer, total)
            self._jobs.update(charged)

    def _add_use(self, name: str, total: UseTotal) -> None:
        part = total.part_in(self._window.since, self._window.until)
        for resource in total.used if part else ():
            self._used[name][resource] += part * total.used[resource] / 3600
            self._measured[name][resource] += part * total.requested[resource] / 3600

    def report(self, connection: Connection, since: float | None) -> UsageReport:
        rows = tuple(
            UsageRow(
                name,
                self._jobs[name],
                resource_hours=dict(sorted(self._hours[name].items())),
                used_hours=dict(sorted(self._used[name].items())),
                measured_hours=dict(sorted(self._measured[name].items())),
            )
            for name in sorted(self._hours)
        )
        return UsageReport(
            by=self._by,
            since=since,
            until=self._window.until,
            rows=rows,
            pruned_until=pruned_in(connection, self._window),
        )

    def _payer(self, record: JobHistory, attempt: Attempt) -> str:
        names = {"queue": record.job.queue, "user": record.job.user, "cluster": attempt.cluster}
        return names.get(self._by, record.label)
