"""Stores the agent's record and its attempts' records as ConfigMaps in the agent's namespace.

A record is created only if there is none, and changed only from the version last read. So of two agent
processes, only one can be the first to launch a pod or to end an attempt.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable
from typing import TypeVar

from agent.backend import AgentRecord
from agent.kubernetes.api import labels
from agent.kubernetes.api.client import METADATA, WHOLE, ApiClient, ApiError
from agent.kubernetes.api.resources import CONFIG_MAPS
from agent.kubernetes.records.attempt_record import AttemptRecord, from_json, to_json
from dispatcher.api.agents import Position
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.errors import Conflict

_Content = TypeVar("_Content")

_FORMAT = 1
_AGENT_KEY = "memory.json"
_ATTEMPT = "attempt.json"


class RecordChanged(Exception):
    """A record has changed since it was read: another agent wrote it, or a write's answer was lost."""


class RecordConfigMaps:
    def __init__(self, client: ApiClient, namespace: str, cluster: str) -> None:
        self.namespace = namespace
        self.agent_record_name = f"dispatcher-{labels.encode(cluster)}"
        self._client = client
        self._label = labels.encode(cluster)
        self._versions: dict[str, str] = {}  # The resourceVersion of each ConfigMap, by name.
        self._records_id = ""

    async def open(self) -> tuple[AgentRecord, dict[str, AttemptRecord]]:
        agent_record, attempts = None, {}
        ours = {"labelSelector": f"{labels.RECORDS}={self._label}"}
        async for page in self._client.pages(self._path(), WHOLE, ours):
            for config_map in page["items"]:
                if config_map["metadata"]["name"] == self.agent_record_name:
                    agent_record = self._read(config_map, _AGENT_KEY, _agent_record)
                else:
                    attempt, record = self._read(config_map, _ATTEMPT, _attempt)
                    attempts[attempt] = record
        if agent_record is None:
            agent_record = AgentRecord(uuid.uuid4().hex)
            try:
                await self._write(
                    self.agent_record_name, _AGENT_KEY, {"recordsId": agent_record.records_id, "seen": None}
                )
            except RecordChanged:
                raise Conflict(
                    f"the ConfigMap {self.namespace}/{self.agent_record_name} is someone else's; "
                    "choose another --namespace"
                ) from None
        self._records_id = agent_record.records_id
        return agent_record, attempts

    async def save_position(self, seen: Position) -> bool:
        """Returns whether the agent's record had been deleted, in which case the others may have been too."""
        position = {"databaseId": seen.database_id, "epoch": seen.epoch, "commit": seen.commit}
        content = {"recordsId": self._records_id, "seen": position}
        deleted = self.agent_record_name not in self._versions  # An earlier call could not create it again.
        try:
            await self._write(self.agent_record_name, _AGENT_KEY, content)
        except RecordChanged:
            stored = await self._reread(self.agent_record_name, _AGENT_KEY, _agent_record)
            if stored and stored.records_id != self._records_id:
                raise Conflict("this agent's records were replaced while it ran; restart it") from None
            await self._write(self.agent_record_name, _AGENT_KEY, content)
            deleted = deleted or stored is None
        return deleted

    async def save(self, attempt: str, record: AttemptRecord) -> None:
        """After this raises `RecordChanged`, call `load` before trying again."""
        await self._write(_name(attempt), _ATTEMPT, {"attempt": attempt, **to_json(record)})

    async def load(self, attempt: str) -> AttemptRecord | None:
        stored = await self._reread(_name(attempt), _ATTEMPT, _attempt)
        return stored and stored[1]

    async def delete(self, attempt: str) -> None:
        path = self._path(_name(attempt))
        config_map = await self._client.find(path, METADATA)
        if config_map and labels.label(config_map, labels.RECORDS) == self._label:
            await self._client.delete(path, config_map["metadata"]["uid"])
        self._versions.pop(_name(attempt), None)

    async def _write(self, name: str, key: str, content: Json) -> None:
        metadata: Json = {"name": name, "labels": {labels.RECORDS: self._label}}
        data = {key: json.dumps({"format": _FORMAT, **content}, separators=(",", ":"))}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        try:
            if name in self._versions:
                metadata["resourceVersion"] = self._versions[name]
                written = await self._client.replace(self._path(name), body)
            else:
                written = await self._client.create(self._path(), body)
        except ApiError as error:
            if error.code == 409 or (error.code == 404 and name in self._versions):
                raise RecordChanged(f"the record {name} was changed meanwhile") from None
            raise
        self._versions[name] = written["metadata"]["resourceVersion"]

    async def _reread(self, name: str, key: str, parse: Callable[[Json], _Content]) -> _Content | None:
        if config_map := await self._client.find(self._path(name)):
            return self._read(config_map, key, parse)
        self._versions.pop(name, None)
        return None

    def _read(self, config_map: Json, key: str, parse: Callable[[Json], _Content]) -> _Content:
        name = config_map["metadata"]["name"]
        title = f"the ConfigMap {self.namespace}/{name}"
        try:
            data = json.loads(config_map["data"][key])
            if data["format"] > _FORMAT:
                raise Conflict(f"{title} was written by a newer agent; run that version or a later one")
            content = parse(data)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise Conflict(f"{title} is not a record that can be read; restore it, or delete it") from None
        self._versions[name] = config_map["metadata"]["resourceVersion"]
        return content

    def _path(self, name: str = "") -> str:
        return CONFIG_MAPS.path(self.namespace, name)


def _name(attempt: str) -> str:
    # The agent's own ConfigMap never has a dot in its name, so this cannot clash with it.
    return f"dispatcher.{labels.encode(attempt)}"


def _agent_record(data: Json) -> AgentRecord:
    seen = data["seen"]
    return AgentRecord(
        data["recordsId"],
        seen and Position(database_id=seen["databaseId"], epoch=seen["epoch"], commit=seen["commit"]),
    )


def _attempt(data: Json) -> tuple[str, AttemptRecord]:
    return data["attempt"], from_json(data)
