"""The log's copy of the audit: a line for each decision, with fields that an operator can search for."""

from __future__ import annotations

import logging

from dispatcher.model.changes import Changes

log = logging.getLogger(__name__)


def log_decisions(changes: Changes) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    for decision in changes.decisions:
        fields = {
            "job": decision.job,
            "attempt": decision.attempt,
            "queue": decision.queue,
            "cluster": decision.cluster,
            "actor": decision.actor,
            "reason": decision.reason,
            "message": decision.message and repr(decision.message),  # it may quote what a pod wrote
        }
        log.info(
            "%s %s", decision.kind, " ".join(f"{name}={value}" for name, value in fields.items() if value)
        )
