"""Drives an engine by hand, with a stand-in for the store, and validates it after every step."""

from dataclasses import replace
from itertools import count

from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.jobs import job_from_mapping
from dispatcher.model.changes import Stored
from dispatcher.model.jobs import Job
from dispatcher.model.pipelines import LinkRecords
from dispatcher.model.reports import AttemptReport, PodReport
from dispatcher.model.states import AttemptState, PodState
from dispatcher.scheduling import Engine
from tests.support.scenarios import as_bytes


class Rows:
    """What a store would hold after committing every change."""

    def __init__(self):
        self.jobs, self.attempts, self.queues, self.usage, self.clusters, self.nodes = {}, {}, {}, {}, {}, {}
        self.user_usage, self.node_records, self.sweep_tallies = {}, {}, {}
        self.sweeps, self.conditions = {}, {}
        self.node_requests = {}  # A store does not keep these. They are what each agent was last sent.
        self.settings = Stored().settings
        self.decisions = []

    def commit(self, changes):
        for table in ("jobs", "attempts", "queues", "usage", "user_usage", "clusters", "nodes"):
            getattr(self, table).update(getattr(changes, table))
        self.node_records |= changes.node_records
        self.sweep_tallies |= changes.sweep_tallies
        self.node_requests |= changes.node_requests
        self.sweeps |= changes.sweeps
        self.conditions |= changes.conditions
        self.settings = changes.settings or self.settings
        self.decisions += changes.decisions

    def load(self):
        """In reverse, since nothing may depend on the order of rows."""
        nodes = {}
        for (cluster, _), node in reversed(self.nodes.items()):
            nodes.setdefault(cluster, []).extend([node] if node else [])
        return Stored(
            jobs=[job.snapshot() for job in reversed(self.jobs.values()) if not job.state.final],
            attempts=[a.snapshot() for a in reversed(self.attempts.values()) if not a.state.final],
            queues=[queue for queue in reversed(self.queues.values()) if queue],
            usage=dict(self.usage),
            user_usage={key: used for key, used in reversed(self.user_usage.items()) if used},
            clusters=[cluster for cluster in reversed(self.clusters.values()) if cluster],
            nodes=nodes,
            settings=self.settings,
            node_records={node: each for node, each in reversed(self.node_records.items()) if each},
            sweep_tallies={sweep: each for sweep, each in reversed(self.sweep_tallies.items()) if each},
            links=LinkRecords(
                [sweep for sweep in reversed(self.sweeps.values()) if sweep.live],
                list(reversed(self.conditions.values())),
            ),
        )


class Bench:
    """A job's id is its name."""

    def __init__(self, clusters, queues=(), flavors=()):
        self.now = 0.0
        self.rows = Rows()
        self._numbers = count()
        self.engine = self._new_engine()
        entries = {"clusters": clusters, "queues": list(queues), "flavors": list(flavors)}
        fleet = read_fleet(as_bytes(entries), "fleet")
        self.nodes = dict(fleet.nodes)
        self.engine.apply(fleet, "admin", 0)
        for name, nodes in self.nodes.items():
            self.engine.connect(name, nodes, 0)
        self.step()

    def restart(self, down_for=0, **options):
        """A negative `down_for` sets the clock back."""
        alive_at, self.now = self.now, self.now + down_for
        self.engine = self._new_engine(alive_at, **options)

    def connect(self, cluster):
        self.engine.connect(cluster, self.nodes[cluster], self.now)
        self.step()

    def step(self, seconds=0):
        self.now += seconds
        self.engine.validate()
        self.engine.schedule(self.now)
        self.engine.validate()
        self.rows.commit(self.engine.take_changes())

    def add(self, entry):
        """As in a scenario, the entry may name its `user`."""
        entry = dict(entry)
        user = entry.pop("user", "ada")
        spec = self.engine.check_spec(job_from_mapping(entry))
        for name in spec.job_names():
            seq, now = next(self._numbers), self.now
            job = Job(name, seq, name, user, spec.queue, spec.priority, spec.terms(), now, now, owner=user)
            self.engine.submit([job], now)

    def submit(self, *entries, after=0):
        self.now += after
        for entry in entries:
            self.add(entry)
        self.step()

    def report(self, name, attempt=None, **facts):
        attempt = attempt or self.attempt(name)
        self.engine.report(attempt.cluster, AttemptReport(attempt.id, **facts), self.now)
        self.step()

    def let_go(self, name):
        """Whatever of the job was told to stop is gone."""
        attempt = self.attempt(name)
        pods = tuple(PodReport(p.serial, gone=True) for p in attempt.pods if p.state is PodState.RELEASING)
        self.report(name, running=True, gone=attempt.stop_at is not None, pods=pods)

    def job(self, name):
        return self.rows.jobs[name]

    def state(self, name):
        job = self.job(name)
        return job.state, self.engine.why(name)[0] or job.reason

    def attempt(self, name):
        attempts = self.rows.attempts.values()
        return [a for a in attempts if a.job == name and a.state is not AttemptState.WITHDRAWN][-1]

    def decisions(self, kind, job=None):
        return [d for d in self.rows.decisions if d.kind == kind and job in (None, d.job)]

    def cluster(self, name):
        return next(status for status in self.engine.clusters() if status.cluster.spec.name == name)

    def queue(self, name):
        return next(status for status in self.engine.queues(self.now) if status.spec.name == name)

    def _new_engine(self, alive_at=None, **options):
        stored = replace(self.rows.load(), alive_at=alive_at)
        return Engine(stored, self.now, lambda: f"attempt-{next(self._numbers)}", **options)
