"""Reads and writes a local cluster's records on disk. Every method here blocks.

Every release must be able to read the records that earlier releases wrote.
docs/reference/local-clusters.md describes their format.
"""

from __future__ import annotations

import logging
import os
import re
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from agent.backend import AgentRecord
from agent.ending import Ending
from agent.local.records.attempt_record import AttemptPlan, AttemptRecord, PlannedPod, PodExit, PodStart
from agent.local.records.folder import (
    CONTROL_PIPE,
    ENDING,
    EXEC_SOCKET,
    EXITED,
    LOCK,
    PLAN,
    RELEASED,
    STARTED,
    Folder,
    serials,
)
from agent.local.records.locks import is_locked, take_lock, wait_until_unlocked
from dispatcher.api.agents import Position
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Conflict, Invalid
from dispatcher.model.resources import Resources
from dispatcher.model.states import Outcome, Reason

log = logging.getLogger(__name__)

_CLUSTER = "cluster.json"
_ATTEMPT_ID = re.compile(r"[A-Za-z0-9_-]{1,200}")

_Json = dict[str, Any]
_Value = TypeVar("_Value")


class RecordFiles:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.agent_record_file = path / _CLUSTER
        self.logs = path / "logs"
        self._folder = Folder(str(path))
        self._attempts = path / "attempts"
        self._trash = path / "trash"
        self._leaving = path / "leaving"
        self._locks: list[int] = []
        # A thread may outlast `close`, and must not take the folder from the next agent.
        self._closed = False
        self._taking = threading.Lock()

    def open(self) -> AgentRecord:
        self._take_folder()
        agent_record = _read(self._folder, _CLUSTER, _agent_record) or AgentRecord(uuid.uuid4().hex)
        self._agent_record = agent_record
        shutil.rmtree(self._trash, ignore_errors=True)
        self.restore()
        return agent_record

    def restore(self) -> None:
        """Makes again whatever is missing of the folder and of the agent's own record."""
        self._take_folder()
        if not self._folder.has(_CLUSTER):
            self._folder.create(_CLUSTER, _agent_record_json(self._agent_record))
        for path in (self._attempts, self._trash):
            if not path.is_dir():
                Folder(str(path)).make()

    def close(self) -> None:
        with self._taking:
            self._closed = True
            while self._locks:
                os.close(self._locks.pop(0))

    def announce_shutdown(self) -> None:
        """Marks this agent as shutting down, so that the next one waits for it instead of being refused."""
        self._hold(self._leaving)

    def wait_for_previous_agent(self) -> None:
        if self._leaving.exists() and is_locked(self._leaving):
            log.info("waiting for the last agent to stop its pods")
            wait_until_unlocked(self._leaving)

    def save_position(self, seen: Position) -> None:
        self._agent_record = replace(self._agent_record, seen=seen)
        self.restore()
        self._folder.replace(_CLUSTER, _agent_record_json(self._agent_record))

    def attempt(self, attempt: str) -> AttemptFiles:
        if not _ATTEMPT_ID.fullmatch(attempt):
            raise Invalid("attempt", f"{quoted(attempt)} is not an attempt's id")
        return AttemptFiles(self._attempts / attempt, self.logs / attempt)

    def load(self) -> dict[str, AttemptRecord]:
        """Returns the record of every attempt whose result the dispatcher has not yet committed."""
        loaded = {}
        for attempt in filter(_ATTEMPT_ID.fullmatch, Folder(str(self._attempts)).names()):
            files = self.attempt(attempt)
            record = files.read(AttemptRecord(), files.supervised())
            if record.plan or record.ending:
                loaded[attempt] = record
            else:  # The previous agent died just after it created the folder.
                self.delete(attempt)
        return loaded

    def delete(self, attempt: str) -> None:
        """Moves the folder away first, since half-deleted records would look like an unstarted attempt."""
        with suppress(FileNotFoundError):
            (self._attempts / attempt).rename(self._trash / attempt)
        shutil.rmtree(self._trash / attempt, ignore_errors=True)

    def _take_folder(self) -> None:
        with self._taking:
            if self._closed:
                raise Conflict(f"the records in {self.path} are closed")
            self._lock_folder()

    def _lock_folder(self) -> None:
        path = self.path / "lock"
        with suppress(FileNotFoundError):
            if any(os.path.samestat(path.stat(), os.fstat(lock)) for lock in self._locks):
                return
        if self._locks:
            log.warning("the records in %s were deleted, and are being written again", self.path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._folder.make()
        if not self._hold(path):
            raise Conflict(
                f"another agent is using the records in {self.path}; stop it first, or choose another name"
            )

    def _hold(self, path: Path) -> bool:
        lock = take_lock(path)
        if lock is not None:
            self._locks.append(lock)
        return lock is not None


class AttemptFiles:
    def __init__(self, path: Path, logs: Path) -> None:
        self.folder = Folder(str(path))
        self.logs = logs
        self.work = logs.parent.with_name("work")  # for the folders that pods work in

    def lock(self, serial: int) -> str:
        return self.folder.file(f"{serial}{LOCK}")

    def supervised(self) -> frozenset[int]:
        return frozenset(s for s in serials(self.folder.names(), LOCK) if is_locked(self.lock(s)))

    def read(self, known: AttemptRecord, supervised: frozenset[int]) -> AttemptRecord:
        """Reads only the files that are not in `known`. No file but the plan changes once it is written."""
        names = self.folder.names()
        return AttemptRecord(
            plan=known.plan or _read(self.folder, PLAN, _plan),
            starts=self._read_pods(known.starts, names, STARTED, _start),
            exits=self._read_pods(known.exits, names, EXITED, _exit),
            released=frozenset(serials(names, RELEASED)),
            # The ending is read last. A supervisor writes it before its exit, so an exit is never seen
            # without it.
            ending=known.ending or _read(self.folder, ENDING, _ending),
            supervised=supervised,
        )

    def lacks_any_of(self, known: AttemptRecord) -> bool:
        """Whether someone has deleted a file that `known` was read from."""
        whole = {PLAN: known.plan, ENDING: known.ending}
        of_pods = {STARTED: known.starts, EXITED: known.exits, RELEASED: known.released}
        names = {name for name, value in whole.items() if value}
        names.update(f"{serial}{suffix}" for suffix, pods in of_pods.items() for serial in pods)
        return not names.issubset(self.folder.names())

    def restore(self, known: AttemptRecord) -> None:
        """Writes the record again. The plan comes last, so that no started pod can look unstarted."""
        self.folder.make()
        if known.ending:
            self.write_ending(known.ending)
        for suffix, pods in ((STARTED, known.starts), (EXITED, known.exits)):
            for serial, facts in pods.items():
                self.folder.create(f"{serial}{suffix}", asdict(facts))
        self.write_released(known.released)
        if known.plan:
            self.write_plan(known.plan)

    def write_plan(self, plan: AttemptPlan) -> None:
        pods = [
            {
                "serial": serial,
                "name": p.name,
                "node": p.node,
                "requests": dict(p.requests),
                "initial": p.initial,
            }
            for serial, p in plan.pods.items()
        ]
        self.folder.make()
        self.folder.replace(
            PLAN, {"job": plan.job, "port": plan.port, "pods": pods, "extension": plan.extension}
        )

    def write_ending(self, ending: Ending) -> Ending | None:
        """Returns the stored ending, which is a supervisor's if that was written first."""
        self.folder.make()
        # The first release refuses a reason that it does not know, and must be able to read this too.
        disrupted = ending.reason is Reason.DISRUPTED
        reason = Reason.LOST if disrupted else ending.reason
        self.folder.create(
            ENDING,
            {
                "outcome": ending.outcome,
                "reason": reason,
                "message": ending.message,
                "nodes": ending.blamed_nodes,
                "disrupted": disrupted,
            },
        )
        return _read(self.folder, ENDING, _ending)

    def write_released(self, pods: Iterable[int]) -> None:
        for serial in pods:
            self.folder.create(f"{serial}{RELEASED}", {})

    def forget(self, pods: set[int], plan: AttemptPlan) -> None:
        """Deletes released pods' files, in an order that leaves a sound record wherever it is cut short."""

        def delete(*suffixes: str) -> None:
            for suffix, serial in product(suffixes, pods):
                Path(self.folder.file(f"{serial}{suffix}")).unlink(missing_ok=True)

        delete(STARTED, EXITED, LOCK, CONTROL_PIPE, EXEC_SOCKET)
        self.write_plan(plan)
        delete(RELEASED)

    def write_lost(self, pods: Iterable[int]) -> None:
        for serial in pods:
            self.folder.create(f"{serial}{EXITED}", {"code": None, "stopped": False, "message": "was lost"})

    def _read_pods(
        self, known: Mapping[int, _Value], names: list[str], suffix: str, parse: Callable[[_Json], _Value]
    ) -> dict[int, _Value]:
        found = {s: known.get(s) or _read(self.folder, f"{s}{suffix}", parse) for s in serials(names, suffix)}
        return {**known, **{serial: value for serial, value in found.items() if value}}


def _read(folder: Folder, name: str, parse: Callable[[_Json], _Value]) -> _Value | None:
    try:
        data = folder.read(name)
        return None if data is None else parse(data)
    except (ValueError, KeyError, TypeError) as error:
        raise Conflict(
            f"cannot read the record {folder.file(name)} ({error}); "
            "use the release that wrote it or, if it is damaged, delete its folder"
        ) from None


def _agent_record(data: _Json) -> AgentRecord:
    seen = data["seen"]
    return AgentRecord(
        data["recordsId"],
        seen and Position(database_id=seen["databaseId"], epoch=seen["epoch"], commit=seen["commit"]),
    )


def _agent_record_json(record: AgentRecord) -> _Json:
    seen = record.seen
    position = seen and {"databaseId": seen.database_id, "epoch": seen.epoch, "commit": seen.commit}
    return {"recordsId": record.records_id, "seen": position}


def _plan(data: _Json) -> AttemptPlan:
    pods = {
        pod["serial"]: PlannedPod(
            name=pod["name"], node=pod["node"], requests=Resources(pod["requests"]), initial=pod["initial"]
        )
        for pod in data["pods"]
    }
    return AttemptPlan(data["job"], data["port"], pods, extension=data.get("extension", 0))


def _start(data: _Json) -> PodStart:
    return PodStart(
        pid=data["pid"],
        time=data["time"],
        gpus=tuple(data["gpus"]),
        cgroups=tuple(data.get("cgroups", ())),
        cpus=tuple(data.get("cpus", ())),
        extendable=data.get("extendable", False),
    )


def _exit(data: _Json) -> PodExit:
    return PodExit(code=data["code"], stopped=data["stopped"], message=data["message"])


def _ending(data: _Json) -> Ending:
    outcome, reason = data["outcome"], Reason.DISRUPTED if data.get("disrupted") else data["reason"]
    return Ending(
        outcome and Outcome(outcome), reason and Reason(reason), data["message"], tuple(data.get("nodes", ()))
    )
