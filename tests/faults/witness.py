"""Sees every commit, every answer to a user and every pod, and holds the product to its promises."""

import json
from collections import defaultdict

from dispatcher.model.states import Outcome, Reason
from tests.faults import pipelines
from tests.faults.audit import Audit

_JOBS = "SELECT id, name, state, live, reason, attempts, failures, replaced, origin FROM jobs ORDER BY seq"
_ATTEMPTS = """
    SELECT id, job_id, number, cluster, state, outcome, reason, running_at, stop_at, parts, pods AS pod_list,
    json_extract(pods, '$[#-1].serial') + 1 AS pods
    FROM attempts ORDER BY rowid
"""
_ATTEMPT_STATES = ("Claiming", "Starting", "Running", "Stopping", "Abandoned", "Ended")


class Witness:
    def __init__(self, world, database):
        self.jobs, self.attempts = {}, {}  # as committed, by id
        self.specs = {}  # by the name of a job, from when it was first sent
        self.endings = defaultdict(dict)  # as they were recorded, by attempt and then by machine, if any
        self.vanished = set()  # attempts whose records were deleted
        self.reruns = set()  # the new jobs, as acknowledged
        # Attempts with a pod whose start was under way when its machine or cluster was declared gone. Its
        # agent could not yet report that pod's use, so its room may be given out until it has stopped.
        self.started_when_gone = set()
        self._world, self._require = world, world.require
        self._database = database
        self._audit = Audit(world.require)
        self._sent_at = {}  # the commit that let each attempt start
        self._first_pods = {}  # how many each attempt had then
        self._written_off = set()  # attempts whose cluster, or one of whose machines, was deleted
        self._cancelled = {}  # how many attempts each job had when its cancel was acknowledged
        self._started = set()
        self._shrunk_at = {}  # when each attempt last gave up pods
        self._ports = defaultdict(dict)  # by attempt and machine, of those that accepted it
        self._masters = {}  # the address and port that each attempt's pods were given
        self._live_pods = defaultdict(dict)  # by attempt and serial, each one's machine

    # The database.

    def committed(self):
        rows = self._database.rows
        for decision in rows("SELECT * FROM decisions WHERE id > ? ORDER BY id", self._audit.last_id):
            about = (decision[name] for name in ("job_id", "attempt_id", "cluster", "reason"))
            self._world.note(decision["kind"], " ".join(filter(None, about)))
            self._audit.replay(decision)
            if decision["kind"] == "delete":
                self._write_off(decision)
            if decision["kind"] == "shrink":
                self._shrunk_at[decision["attempt_id"]] = decision["time"]
            if decision["kind"] == "stop" and "silent" in decision["message"]:
                started = any(attempt == decision["attempt_id"] for attempt, _ in self._started)
                may_stop = not started or self._may_move(decision["job_id"])
                self._require(may_stop, f"silence alone stopped {decision['job_id']}")
        old_jobs, self.jobs = self.jobs, {row["id"]: row for row in rows(_JOBS)}
        old_attempts, self.attempts = self.attempts, {row["id"]: row for row in rows(_ATTEMPTS)}
        cordoned = {row["name"] for row in rows("SELECT name FROM clusters WHERE cordoned")}
        self._audit.compare(self.jobs, self.attempts, cordoned)
        self._require(old_jobs.keys() <= self.jobs.keys(), "a job was lost")
        current = sorted(row["name"] for row in self.jobs.values() if not row["replaced"])
        self._require(current == sorted({row["name"] for row in self.jobs.values()}), "a job was doubled")
        for id, attempt in self.attempts.items():
            if attempt != old_attempts.get(id):
                self._check_attempt(attempt, old_attempts.get(id))
        for id, job in self.jobs.items():
            if job != old_jobs.get(id):
                self._check_job(job, old_jobs.get(id))

    def _write_off(self, decision):
        nodes = json.loads(decision["nodes"])
        for row in self._database.rows(_ATTEMPTS):
            there = not nodes or any(pod["node"] in nodes for pod in json.loads(row["pod_list"]))
            if there and row["cluster"] == decision["cluster"]:
                self._written_off.add(row["id"])
        if "by force" in decision["message"]:
            self._world.note("machine declared gone" if nodes else "declared gone", decision["cluster"])

    def _check_attempt(self, new, old):
        id, state = new["id"], new["state"]
        if old:
            forwards = _ATTEMPT_STATES.index(old["state"]) <= _ATTEMPT_STATES.index(state)
            self._require(forwards and old["state"] != "Ended", f"{id} went from {old['state']} to {state}")
        if state != "Claiming" and id not in self._sent_at:
            self._sent_at[id] = self._database.rows("SELECT commits FROM lease")[0]["commits"]
            self._first_pods[id] = new["pods"]
        if state == "Abandoned":
            self._world.note("abandoned", id)
        if state == "Ended" and id not in self._written_off:
            self._require(not self._live_pods[id], f"{id} has ended, and its pods are still there")
        reasons = {ending.reason for ending in self.endings[id].values()}
        self._require(new["outcome"] != "succeeded" or self._succeeded(id), f"{id} never succeeded")
        self._require(new["reason"] != "PodFailed" or Reason.POD_FAILED in reasons, f"{id} never failed")
        # A machine that refuses its pods once the others may have started theirs disrupts the gang.
        refused_late = id in self._ports and reasons & {Reason.DISPLACED, Reason.UNSUITABLE}
        disrupted = Reason.DISRUPTED in reasons or refused_late
        if new["reason"] == "Disrupted":
            self._require(disrupted and self._spec(new["job_id"]).preemptible, f"{id} was not disrupted")
        if new["outcome"] == "failed" and new["reason"] == "Lost" and disrupted and id not in self.vanished:
            self._require(not self._spec(new["job_id"]).preemptible, f"{id}'s disruption used a retry")
        elif new["outcome"] == "failed" and new["reason"] == "Lost" and id not in self.vanished:
            slow = self._world.happened.keys() & {"stuck pod", "slow backend", "backend error"}
            self._require(slow, f"{id} was declared lost, and nothing had happened to it")
        if new["outcome"] == "lost" and not self._may_move(new["job_id"]):
            self._require(self._world.happened["stuck pod"], f"{id} was given up, and no pod was stuck")

    def _check_job(self, new, old):
        id, spec = new["id"], self.specs[new["name"]]
        if old and not old["live"]:
            self._require(dict(new) == {**old, "replaced": True}, f"{id} changed after it had finished")
            return
        self._check_order(new, spec)
        self._require(new["attempts"] <= self._cancelled.get(id, new["attempts"]), f"{id} ran after a cancel")
        mine = [row for row in self.attempts.values() if row["job_id"] == id and row["state"] != "Claiming"]
        numbers = sorted(row["number"] for row in mine)
        self._require(numbers == list(range(1, new["attempts"] + 1)), f"{id} has the attempts {numbers}")
        failures = sum(row["outcome"] == "failed" for row in mine)
        self._require(failures <= spec.retries + 1, f"{id} had more retries than it asked for")
        if new["live"]:
            return
        last = max(mine, key=lambda row: row["number"], default=None)
        outcome = last and last["outcome"]
        self._require((new["state"] == "Succeeded") == (outcome == "succeeded"), f"{id} is {new['state']}")
        if new["state"] == "Failed":
            gave_up = outcome == "lost" and spec.requeue_after_lost is None
            self._require(gave_up or failures > spec.retries, f"{id} failed before its retries were used")
            self._require(id not in self._cancelled, f"{id} failed after it was cancelled")

    def _check_order(self, job, spec):
        id, known = job["id"], (self.specs.values(), self.jobs.values())
        if job["attempts"]:
            self._require(pipelines.may_start(spec, *known), f"{id} ran before the jobs that it is after")
        if job["reason"] == "DependencyFailed":
            self._world.note("dependency failed", id)
            self._require(pipelines.may_be_cancelled(spec, *known), f"no dependency of {id} has failed")
        if spec.max_running:
            running = pipelines.running_copies(spec, self.jobs.values())
            self._require(running <= spec.max_running, f"{running} copies of {spec.name} run at once")

    # The users.

    def submitted(self, spec, jobs):
        stored = [self.jobs[job.id]["name"] for job in jobs if job.id in self.jobs]
        self._require(stored == spec.job_names(), f"{spec.name} was acknowledged, and is not stored")

    def rerun(self, jobs):
        self.reruns.update(job.id for job in jobs)
        self._require(self.reruns <= self.jobs.keys(), "a rerun was acknowledged, and is not stored")

    def cancelled(self, id):
        job = self.jobs[id]
        self._require(job["state"] in ("Stopping", "Cancelled", "Succeeded"), f"{id}'s cancel is not stored")
        self._cancelled[id] = job["attempts"]

    # The clusters.

    def accepted(self, machine, attempt, port):
        self._ports[attempt][machine.node] = port

    def seen_running(self, cluster, attempt):
        row = self.attempts[attempt]
        parts = json.loads(row["parts"] or "{}").get("byNode", {})
        return parts.get(cluster.node, {}).get("running") if cluster.node else row["running_at"]

    def pod_started(self, cluster, job, attempt, serial, peers):
        self._world.note("pod started", f"{attempt}/{serial}")
        self._require((attempt, serial) not in self._started, f"pod {serial} of {attempt} ran twice")
        self._started.add((attempt, serial))
        self._live_pods[attempt][serial] = cluster.node
        if attempt in self._written_off:
            self.started_when_gone.add(attempt)
        row = self.attempts.get(attempt)
        if not (attempt in self._sent_at and serial < row["pods"] and row["cluster"] == cluster.name):
            self._require(False, f"pod {serial} of {attempt} started before that was committed")
            return
        self._require(
            cluster.seen and cluster.seen.commit >= self._sent_at[attempt],
            f"{attempt} started before its agent had recorded how far the database has come",
        )
        self._require(row["state"] != "Ended" or attempt in self._written_off, f"{attempt} ran after its end")
        if cluster.node:
            self._check_part(cluster.node, row, serial, peers)
        if not self._may_move(job) and attempt not in self._written_off:
            others = self.attempts.keys() - self._written_off - {attempt}
            for other in sorted(id for id in others if self.attempts[id]["job_id"] == job):
                self._require(not self._live_pods[other], f"{job} runs as both {other} and {attempt}")
                succeeded = self._succeeded(other) and other not in self.vanished
                self._require(not succeeded, f"{job} ran again after {other} had succeeded")

    def _check_part(self, node, row, serial, peers):
        id, pods = row["id"], json.loads(row["pod_list"])
        self._require(
            all(pod["node"] == node for pod in pods if pod["serial"] == serial), f"{id} strayed to {node}"
        )
        if not peers:
            self._require(row["pods"] == 1, f"a pod of {id} started without its peers")
            return
        master = peers.address.removesuffix(".invalid"), peers.port
        self._require(master in self._ports[id].items(), f"{id}'s port is not of its master's machine")
        self._require(self._masters.setdefault(id, master) == master, f"{id}'s pods have different masters")
        # Pods that were added later, or have been taken away again, need not have been accepted.
        first = [pod for pod in pods if pod["serial"] < self._first_pods[id] and pod["state"] == "Booked"]
        nodes = {pod["node"] for pod in first}
        self._require(nodes <= self._ports[id].keys(), f"{id} started before all its machines had accepted")
        if len(nodes) > 1:
            self._world.note("gang across machines", id)

    def pod_exited(self, attempt, serial):
        self._world.note("pod exited", f"{attempt}/{serial}")
        del self._live_pods[attempt][serial]

    def recorded(self, cluster, attempt, ending):
        # The first stands: a stop writes a blank one over a record that vanished after it was reported.
        if ending:
            self.endings[attempt].setdefault(cluster.node, ending)

    def forgotten(self, cluster, attempt):
        row = self.attempts.get(attempt)
        self._require(row and row["state"] == "Ended", f"{attempt} was forgotten before its end was stored")
        left = cluster.node in self._live_pods[attempt].values()
        self._require(not left, f"{attempt} was forgotten with its pods still there")

    def _may_move(self, job):
        return self._spec(job).requeue_after_lost is not None

    def _spec(self, job):
        return self.specs[self.jobs[job]["name"]]

    def _succeeded(self, attempt):
        """Whether it did on every machine, but for those whose pods the gang had given up."""
        row = self.attempts[attempt]
        pods = [pod for pod in json.loads(row["pod_list"]) if pod.get("stopAt") == row["stop_at"]]
        if self._shrunk_at.get(attempt) == row["stop_at"]:  # It was waiting only for pods that never started.
            pods = [pod for pod in pods if (attempt, pod["serial"]) in self._started]
        nodes = {pod["node"] for pod in pods}
        endings = [
            self.endings[attempt].get(node) for node in (nodes if row["cluster"].startswith("lab") else [""])
        ]
        return all(ending and ending.outcome is Outcome.SUCCEEDED for ending in endings)
