"""Writes each committed decision to the log, as one line with fields that an operator can search for."""

from __future__ import annotations

import logging

from dispatcher.api.logs import log_lines
from dispatcher.model.changes import Changes
from dispatcher.model.decisions import Decision

log = logging.getLogger(__name__)


def log_decisions(changes: Changes) -> None:
    if changes.decisions and log.isEnabledFor(logging.INFO):
        log_lines(log, list(map(_line, changes.decisions)))


def log_decision(decision: Decision) -> None:
    """For a decision that was committed on its own."""
    log_decisions(Changes(decisions=[decision]))


def _line(decision: Decision) -> str:
    fields = (
        decision.kind,
        decision.job and f"job={decision.job}",
        decision.attempt and f"attempt={decision.attempt}",
        decision.queue and f"queue={decision.queue}",
        decision.cluster and f"cluster={decision.cluster}",
        decision.actor and f"actor={decision.actor}",
        decision.reason and f"reason={decision.reason}",
        # The message is escaped, because it may quote a pod's output.
        decision.message and f"message={decision.message!r}",
    )
    return " ".join(filter(None, fields))
