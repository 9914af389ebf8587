"""Gets a node of a running dispatcher quarantined."""

from dispatcher.api.agents import Update
from dispatcher.model.states import Outcome, Reason
from tests.support.service import job, node


async def quarantine_a_node(service):
    """The cluster `lab` has the nodes `bad` and `good`. Returns its agent."""
    agent = await service.greet("lab", records="lab")
    await agent.send(Update(nodes=(node("bad", cpus=1), node("good", cpus=1)), complete=True))
    await service.admin.submit(job("sweep", copies=4, clusters=("lab",)))
    seen = {}
    while len(seen) < 4:
        run = await agent.told("run")
        if run.attempt not in seen:
            seen[run.attempt] = run.pods[0].node
            if run.pods[0].node == "bad":
                await agent.report(run.attempt, gone=True, outcome=Outcome.FAILED, reason=Reason.POD_FAILED)
    [good] = (attempt for attempt, name in seen.items() if name == "good")
    await agent.report(good, gone=True, outcome=Outcome.SUCCEEDED)
    while await agent.told("settled") != good:
        pass
    return agent
