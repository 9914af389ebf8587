"""All that the engine knows, and the one place where an attempt's room and charges are booked."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import count
from typing import TYPE_CHECKING, Any

from dispatcher.model.changes import Changes, Stored
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.fleet import Cluster
from dispatcher.model.jobs import Job
from dispatcher.model.nodes import Node
from dispatcher.model.resources import NOTHING, PODS
from dispatcher.model.states import AttemptState, JobState, Outcome, Reason
from dispatcher.scheduling.backfill.start_forecast import Forecasts
from dispatcher.scheduling.cache.allocation_table import Holdings
from dispatcher.scheduling.cache.cluster_info import Account, Run, Site
from dispatcher.scheduling.cache.deadlines import job_deadline, run_deadline
from dispatcher.scheduling.feasibility.checker import Judge
from dispatcher.scheduling.feasibility.fit_counts import Census
from dispatcher.scheduling.feasibility.score_bounds import Outlook
from dispatcher.scheduling.pending.job_groups import Waiting
from dispatcher.scheduling.preemption.policy_bounds import Balances, Reach
from dispatcher.scheduling.quota.queue_tree import QueueTree
from dispatcher.scheduling.structures.timer_heap import Timers

if TYPE_CHECKING:
    from dispatcher.scheduling.backfill.reservations import Reservations
    from dispatcher.scheduling.state.undo_log import Undo


class State:
    def __init__(
        self, stored: Stored, now: float, new_attempt_id: Callable[[], str], *, audited: bool
    ) -> None:
        self.now = now
        self.audited = audited  # the simulator has no use for decisions, which are dear to spell out
        self.new_attempt_id = new_attempt_id
        self.settings = stored.settings
        self.tree = QueueTree(stored.queues, stored.usage, stored.settings.usage_half_life)
        self.balances = Balances(self.tree)
        self.census = Census()
        self.holdings = Holdings()
        self.waiting = Waiting(self.tree, self.census)
        self.judge = Judge(self.census, self.tree.root, lambda: self.sites.values())
        self.forecasts = Forecasts(self.holdings, self.census)
        self._outlook = Outlook(self.census.grid)
        self._reach: Reach | None = None
        self._site_numbers = count()
        self.sites: dict[str, Site] = {}  # in the order of their names
        self.fleet_changed = True
        self.capacity_changed = False  # no more than some nodes' readiness, or other owners' use
        self.awaited_until: float | None = None  # see `Site.awaited`
        self.jobs: dict[str, Job] = {}
        self.runs: dict[str, Run] = {}  # by attempt
        self.run_of: dict[str, Run] = {}  # by job
        self.claims: dict[Run, None] = {}
        self.below_whole: dict[Run, None] = {}  # started, with pods still to add
        self.reservations: Reservations | None = None  # of the last walk, for explanations
        self.undo: Undo | None = None  # during a trial
        self.job_timers = Timers()
        self.run_timers = Timers()
        self.changes = Changes()  # holds live objects until it is taken
        self._restore(stored)

    @property
    def outlook(self) -> Outlook:
        if self._outlook.grid is not self.census.grid:
            self._outlook = Outlook(self.census.grid)
        return self._outlook

    @property
    def reach(self) -> Reach:
        self._reach = self._reach or Reach(self.census.grid, self.holdings, self.balances)
        return self._reach

    def forget_reach(self) -> None:
        self._reach = None

    def add_site(self, record: Cluster, nodes: Iterable[Node] = ()) -> Site:
        site = Site(record, nodes, self.now, next(self._site_numbers))
        self.sites = dict(sorted({**self.sites, site.name: site}.items()))
        return site

    def site_changed(self, site: Site) -> None:
        """Its connection, cordon or settings did, and with them what its runs count for."""
        self.fleet_changed = True
        for run in list(site.runs.values()):
            self.reckon(run)

    def add_job(self, job: Job) -> None:
        self.jobs[job.id] = job
        self.tree[job.queue].jobs += 1
        if self.undo:
            self.undo.added(job)

    def will_change(self, job: Job) -> None:
        """A walk calls this before it changes a job or its attempt, so that a trial can be undone."""
        if self.undo:
            self.undo.keep(job)

    def forget_job(self, job: Job) -> None:
        del self.jobs[job.id]
        self.tree[job.queue].jobs -= 1

    def enqueue(self, *jobs: Job) -> None:
        """For pending jobs with no claim, when they are new or have been changed."""
        self.changes.jobs.update({job.id: job for job in jobs})
        self._line_up(jobs)

    def dequeue(self, job: Job) -> None:
        self.changes.jobs[job.id] = job
        if job.reason is not Reason.HELD:
            self.waiting.remove(job)
            self.job_timers.set(job.id, None)

    def book(self, run: Run) -> None:
        """Makes the nodes and the accounts match the attempt as it now is. Call it after any change."""
        attempt = run.attempt
        if run.row < 0:
            run.row = self.holdings.add(run)
        run.site.rebook(run)
        if attempt.state.final:
            del self.runs[attempt.id], run.site.runs[attempt.id]
        else:
            self.runs[attempt.id] = run.site.runs[attempt.id] = run
        self.reckon(run)
        if attempt.state.final:
            self.holdings.remove(run.row)
        self.changes.attempts[attempt.id] = attempt

    def reckon(self, run: Run) -> None:
        """The part of `book` that leaves the nodes alone."""
        account = self._account(run)
        if account != run.account:
            for entry, sign in ((run.account, -1), (account, 1)):
                if entry:
                    self._post(run, entry, sign)
            run.account = account
        self.holdings.note(run)
        self._reach = None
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
        self.holdings.put(run.row, ends_by=run.ends_by)
        deadline = run_deadline(run)
        self.run_timers.set(run.attempt.id, deadline[0] if deadline else None)

    def audit(self, kind: DecisionKind, job: Job | None = None, **facts: Any) -> None:
        if not self.audited:
            return
        if job:
            run = self.run_of.get(job.id)
            where = {"attempt": run.attempt.id, "cluster": run.site.name} if run else {}
            facts = {"job": job.id, "queue": job.queue, **where, **facts}
        self.changes.decisions.append(Decision(self.now, kind, **facts))

    def _line_up(self, jobs: Iterable[Job]) -> None:
        jobs = [job for job in jobs if job.reason is not Reason.HELD]
        self.waiting.add(jobs)
        for job in jobs:
            if job.not_before is not None or job.avoid:
                self.job_timers.set(job.id, job_deadline(job))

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
            run.site.hold(account.priority, account.preemptable, sign)
        if run.attempt.terms.preemptible:
            evictable = account.queue.evictable
            evictable[account.priority] += sign
            if not evictable[account.priority]:
                del evictable[account.priority]

    def _restore(self, stored: Stored) -> None:
        for record in stored.clusters:
            self.add_site(record, stored.nodes.get(record.spec.name, ()))
        for job in stored.jobs:
            self.add_job(job)
        for attempt in stored.attempts:
            owner = None if attempt.state is AttemptState.ABANDONED else self.jobs[attempt.job]
            run = Run(attempt, self.sites[attempt.cluster], owner)
            if owner:
                self.run_of[owner.id] = run
            self.book(run)
        self._line_up(job for job in stored.jobs if job.id not in self.run_of)
        self.changes = Changes()


def _keep_if(members: dict[Run, None], run: Run, belongs: bool) -> None:
    if belongs:
        members[run] = None
    else:
        members.pop(run, None)
