"""Says when a filter names something that does not exist, which would otherwise look like an empty list."""

from __future__ import annotations

from dispatcher.model.checks import quoted
from dispatcher.web.page_context import PageContext


def unknown_names(context: PageContext) -> list[str]:
    """These are warnings and not errors, because a deleted queue or cluster still has a history."""
    queue, cluster = context.text("queue"), context.text("cluster")
    warnings = []
    if queue and queue not in context.leader.catalog.queues:
        warnings.append(f"no queue is named {quoted(queue)}")
    if cluster:
        with context.leader.reading() as state:
            if cluster not in state.engine.state.clusters:
                warnings.append(f"no cluster is named {quoted(cluster)}")
    return warnings
