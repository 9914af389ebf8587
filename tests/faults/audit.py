"""Works out from the audit alone how the jobs, attempts and clusters must stand."""

import json
from collections import Counter

_OWNED = ("Claiming", "Starting", "Running", "Stopping")


class Audit:
    def __init__(self, require):
        self.last_id = 0
        self._require = require
        self._current = {}  # each job's attempt
        self._pods = {}  # how many each attempt was ever given
        self._told = {"evict": set(), "stop": set(), "shrink": set()}  # attempts
        self._endings = {}  # by job
        self._cancels = Counter()
        self._held = set()
        self._cordoned = set()

    def replay(self, decision):
        self.last_id = decision["id"]
        kind, job, attempt = decision["kind"], decision["job_id"], decision["attempt_id"]
        if kind != "rerun":
            self._require(job not in self._endings, f"the audit has a {kind} after the end of {job}")
        if job and kind != "wait":
            expected = None if kind == "admit" else attempt
            self._require(self._current.get(job) == expected, f"the audit's {kind} of {job} is out of turn")
        self._replay_attempt(kind, job, attempt, sum(json.loads(decision["nodes"]).values()))
        match kind:
            case "end":
                self._endings[job] = decision["reason"]
            case "cancel":
                self._cancels[job] += 1
            case "hold":
                self._held.add(job)
            case "release":
                self._held.discard(job)
            case "cordon" | "drain":
                self._cordoned.add(decision["cluster"])
            case "uncordon" | "delete" if not json.loads(decision["nodes"]):
                self._cordoned.discard(decision["cluster"])

    def compare(self, jobs, attempts, cordoned):
        self._same("pods of attempts", self._pods, {id: row["pods"] for id, row in attempts.items()})
        current = [(row["job_id"], id) for id, row in attempts.items() if row["state"] in _OWNED]
        self._same("current attempts", sorted(self._current.items()), sorted(current))
        endings = {id: row["reason"] or row["state"] for id, row in jobs.items() if not row["live"]}
        self._same("endings", self._endings, endings)
        held = {id for id, row in jobs.items() if row["reason"] == "Held"}
        self._same("held jobs", self._held - endings.keys(), held)
        self._same("cordons", self._cordoned, cordoned)
        for id, row in attempts.items():
            asked = id in self._told["evict"] or id in self._told["stop"] or row["job_id"] in self._cancels
            if row["state"] in ("Starting", "Running"):
                self._require(not asked, f"the audit has stopped {id}, which is {row['state']}")
            if row["outcome"] in ("preempted", "cancelled") or row["reason"] in ("TimeLimit", "StartTimeout"):
                self._require(asked, f"the audit does not say why {id} was stopped")
        for id, row in jobs.items():
            cancels = self._cancels[id]
            by_user = row["state"] == "Cancelled" and row["reason"] != "DependencyFailed"
            self._require(cancels == 1 or not (cancels or by_user), f"{id}'s cancels")

    def _replay_attempt(self, kind, job, attempt, pods):
        if kind == "admit":
            self._current[job], self._pods[attempt] = attempt, pods
        elif kind == "grow":
            self._pods[attempt] += pods
        elif kind in self._told:
            self._told[kind].add(attempt)
        elif kind in ("withdraw", "requeue", "end"):
            self._current.pop(job, None)
            if kind == "withdraw":
                self._pods.pop(attempt, None)

    def _same(self, what, audited, stored):
        if audited != stored:
            self._require(False, f"the audit's {what} are {audited}, and the tables' are {stored}")
