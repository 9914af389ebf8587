"""Writes each committed decision to the log, as one line with fields that an operator can search for."""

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
            # The message is escaped, because it may quote a pod's output.
            "message": decision.message and repr(decision.message),
        }
        log.info(
            "%s %s", decision.kind, " ".join(f"{name}={value}" for name, value in fields.items() if value)
        )
