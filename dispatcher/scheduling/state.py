"""All that the engine knows, and the one place where an attempt's room and charges are booked."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dispatcher.model.changes import Changes, Stored
from dispatcher.model.decisions import Decision, Kind
from dispatcher.model.jobs import Job
from dispatcher.model.resources import NOTHING, PODS, Resources
from dispatcher.model.states import AttemptState, JobState, Outcome, Reason
from dispatcher.scheduling.deadlines import job_deadline, run_deadline
from dispatcher.scheduling.prospects import Judge
from dispatcher.scheduling.queues import Queue, QueueTree
from dispatcher.scheduling.sites import Account, Run, Site
from dispatcher.scheduling.soonest import Forecasts
from dispatcher.scheduling.timers import Timers
from dispatcher.scheduling.waiting import Waiting

if TYPE_CHECKING:
    from dispatcher.scheduling.reservations import Reservations


class State:
    def __init__(
        self, stored: Stored, now: float, new_attempt_id: Callable[[], str], *, audited: bool
    ) -> None:
        self.now = now
        self.audited = audited  # the simulator has no use for decisions, which are dear to spell out
        self.new_attempt_id = new_attempt_id
        self.settings = stored.settings
        self.tree = QueueTree(stored.queues, stored.usage, stored.settings.usage_half_life)
        self.waiting = Waiting(self.tree)
        self.judge = Judge()
        self.forecasts = Forecasts()
        self.sites: dict[str, Site] = {}  # in the order of their names
        self.fleet_changed = True
        self.awaited_until: float | None = None  # see `Site.awaited`
        self.jobs: dict[str, Job] = {}
        self.runs: dict[str, Run] = {}  # by attempt
        self.run_of: dict[str, Run] = {}  # by job
        self.claims: dict[Run, None] = {}
        self.below_whole: dict[Run, None] = {}  # started, with pods still to add
        self.evictable: dict[Queue, dict[int, dict[Run, None]]] = {}  # by leaf and priority
        self.reservations: Reservations | None = None  # of the last walk, for explanations
        self.job_timers = Timers()
        self.run_timers = Timers()
        self.changes = Changes()  # holds live objects until it is taken
        self._restore(stored)

    def add_site(self, site: Site) -> None:
        self.sites = dict(sorted({**self.sites, site.name: site}.items()))

    def site_changed(self, site: Site) -> None:
        """Its connection, cordon or settings did, and with them what its runs count for."""
        self.fleet_changed = True
        for run in list(site.runs.values()):
            self.reckon(run)

    def add_job(self, job: Job) -> None:
        self.jobs[job.id] = job
        self.tree[job.queue].jobs += 1

    def forget_job(self, job: Job) -> None:
        del self.jobs[job.id]
        self.tree[job.queue].jobs -= 1

    def enqueue(self, job: Job) -> None:
        """For a pending job with no claim, when it is new or has been changed."""
        self.changes.jobs[job.id] = job
        if job.reason is not Reason.HELD:
            self.waiting.add(job)
            self.job_timers.set(job.id, job_deadline(job))

    def dequeue(self, job: Job) -> None:
        self.changes.jobs[job.id] = job
        if job.reason is not Reason.HELD:
            self.waiting.remove(job)
            self.job_timers.set(job.id, None)

    def book(self, run: Run) -> None:
        """Makes the nodes and the accounts match the attempt as it now is. Call it after any change."""
        attempt = run.attempt
        run.site.rebook(run)
        if attempt.state.final:
            del self.runs[attempt.id], run.site.runs[attempt.id]
        else:
            self.runs[attempt.id] = run.site.runs[attempt.id] = run
        self.reckon(run)
        self.changes.attempts[attempt.id] = attempt

    def reckon(self, run: Run) -> None:
        """The part of `book` that leaves the nodes alone."""
        account = self._account(run)
        if account != run.account:
            for entry, sign in ((run.account, -1), (account, 1)):
                if entry:
                    self._post(run, entry, sign)
            run.account = account
        attempt = run.attempt
        started = attempt.state in (AttemptState.STARTING, AttemptState.RUNNING)
        pods = account.charged[PODS] if account else 0
        _keep_if(self.claims, run, attempt.state is AttemptState.CLAIMING)
        _keep_if(self.below_whole, run, started and pods < sum(attempt.terms.gang.whole))
        self.set_timer(run)

    def set_timer(self, run: Run) -> None:
        """The part of `book` that follows from the attempt's times alone."""
        if run.attempt.terms.time_limit is not None:
            self.forecasts.forget(run.site)
        deadline = run_deadline(run)
        self.run_timers.set(run.attempt.id, deadline[0] if deadline else None)

    def audit(self, kind: Kind, job: Job | None = None, **facts: Any) -> None:
        if not self.audited:
            return
        if job:
            run = self.run_of.get(job.id)
            where = {"attempt": run.attempt.id, "cluster": run.site.name} if run else {}
            facts = {"job": job.id, "queue": job.queue, **where, **facts}
        self.changes.decisions.append(Decision(self.now, kind, **facts))

    def _account(self, run: Run) -> Account | None:
        job, attempt = run.owner, run.attempt
        if job is None:
            return None
        charged = run.requests(run.booked)
        # A victim stays in its queue's demand while it stops, so that shares don't shift back and forth.
        wanted = run.site.usable and attempt.outcome in (None, Outcome.PREEMPTED)
        asked = run.whole if wanted else NOTHING
        holds = job.terms.preemptible and job.state is not JobState.PENDING
        return Account(
            self.tree[job.queue], job.priority, charged, asked, run.site.usable, charged if holds else NOTHING
        )

    def _post(self, run: Run, account: Account, sign: int) -> None:
        self.tree.ask(account.queue, account.asked, sign)
        if not account.charged:
            return
        self.tree.charge(account.queue, account.charged, sign, counts_in_shares=account.counts_in_shares)
        if account.preemptable:
            held = run.site.preemptable.pop(account.priority, NOTHING)
            if held := Resources.total([(held, 1), (account.preemptable, sign)]):
                run.site.preemptable[account.priority] = held
        if run.attempt.terms.preemptible:
            by_priority = self.evictable.setdefault(account.queue, {})
            _keep_if(by_priority.setdefault(account.priority, {}), run, sign > 0)
            if not by_priority[account.priority]:
                del by_priority[account.priority]
            if not by_priority:
                del self.evictable[account.queue]

    def _restore(self, stored: Stored) -> None:
        for record in sorted(stored.clusters, key=lambda record: record.spec.name):
            self.sites[record.spec.name] = Site(record, stored.nodes.get(record.spec.name, ()), self.now)
        for job in stored.jobs:
            self.add_job(job)
        for attempt in stored.attempts:
            owner = None if attempt.state is AttemptState.ABANDONED else self.jobs[attempt.job]
            run = Run(attempt, self.sites[attempt.cluster], owner)
            if owner:
                self.run_of[owner.id] = run
            self.book(run)
        for job in stored.jobs:
            if job.id not in self.run_of:
                self.enqueue(job)
        self.changes = Changes()


def _keep_if(members: dict[Run, None], run: Run, belongs: bool) -> None:
    if belongs:
        members[run] = None
    else:
        members.pop(run, None)
