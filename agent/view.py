"""The cluster as its backend last saw it, and which parts the dispatcher has yet to hear of."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from dispatcher.api.agents import Update
from dispatcher.model.nodes import Node
from dispatcher.model.reports import AttemptReport


class ClusterView:
    """Setting a value that has not changed costs one comparison, and sends nothing to the dispatcher."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.reports: dict[str, AttemptReport] = {}
        self.offers: frozenset[str] | None = None
        self.visible = True
        self.fault = ""  # Why the agent can start nothing. Meanwhile every node is sent as not usable.
        # Every change sets this, and the task that waits for changes clears it.
        self.changed = asyncio.Event()
        self._changed_nodes: set[str] = set()
        self._changed_reports: set[str] = set()
        self._offers_changed = False

    def set_node(self, node: Node) -> None:
        if self.nodes.get(node.name) != node:
            self.nodes[node.name] = node
            self._changed_nodes.add(node.name)
            self.changed.set()

    def remove_node(self, name: str) -> None:
        if self.nodes.pop(name, None) is not None:
            self._changed_nodes.add(name)
            self.changed.set()

    def set_offers(self, offers: frozenset[str]) -> None:
        if self.offers != offers:
            self.offers = offers
            self._offers_changed = True
            self.changed.set()

    def set_report(self, report: AttemptReport) -> None:
        if self.reports.get(report.attempt) != report:
            self.reports[report.attempt] = report
            self._changed_reports.add(report.attempt)
            self.changed.set()

    def repeat_report(self, attempt: str) -> None:
        if attempt in self.reports:
            self._changed_reports.add(attempt)
            self.changed.set()

    def drop_report(self, attempt: str) -> None:
        self.reports.pop(attempt, None)
        self._changed_reports.discard(attempt)
        self.changed.set()

    def set_visible(self, visible: bool) -> None:
        """While the backend cannot see its cluster, the agent sends nothing, since its view may be stale."""
        if self.visible != visible:
            self.visible = visible
            self.changed.set()

    def set_fault(self, fault: str) -> None:
        if bool(fault) != bool(self.fault):
            self._changed_nodes.update(self.nodes)
            self.changed.set()
        self.fault = fault

    def take_everything(self) -> Update:
        self._mark_sent()
        return Update(
            nodes=self._as_sent(self.nodes.values()),
            offers=self.offers,
            reports=tuple(self.reports.values()),
            complete=True,
        )

    def take_changes(self) -> Update | None:
        """Returns what has changed since the last update, full or partial, or None if nothing has."""
        if not (self._changed_nodes or self._changed_reports or self._offers_changed):
            return None
        names = sorted(self._changed_nodes)
        update = Update(
            nodes=self._as_sent(self.nodes[name] for name in names if name in self.nodes),
            removed_nodes=tuple(name for name in names if name not in self.nodes),
            offers=self.offers if self._offers_changed else None,
            reports=tuple(self.reports[attempt] for attempt in sorted(self._changed_reports)),
        )
        self._mark_sent()
        return update

    def _as_sent(self, nodes: Iterable[Node]) -> tuple[Node, ...]:
        return tuple(replace(node, usable=False) for node in nodes) if self.fault else tuple(nodes)

    def _mark_sent(self) -> None:
        self._changed_nodes.clear()
        self._changed_reports.clear()
        self._offers_changed = False
