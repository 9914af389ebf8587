"""Quarantined, cordoned and silent nodes, in the pages and the metrics."""

from tests.support.bad_nodes import quarantine_a_node
from tests.support.service import until


async def test_a_closed_node_is_shown_with_its_reason_even_after_a_restart(site):
    await quarantine_a_node(site)
    await site.admin.CordonNode(target={"cluster": "lab", "node": "good"}, reason="<i>new fan</i>")
    await site.restart()
    page = await site.page("/clusters/lab")
    assert page.count("3 of its last 3 jobs failed, while the same work ran well on other nodes") == 2
    assert "cordoned by admin: &lt;i&gt;new fan" in page and "0 idle, 2 not usable" in page
    assert "1 quarantined" in await site.page("/")
    assert "bad is quarantined for 10m" in await site.page("/audit?kind=quarantine")
    metrics = await site.page("/metrics")
    assert 'dispatcher_node_quarantined{cluster="lab",node="bad"} 1.0' in metrics
    assert 'dispatcher_cluster_cordoned_nodes{cluster="lab"} 1.0' in metrics

    await site.admin.UncordonNode(target={"cluster": "lab", "node": "bad"})
    metrics = await site.page("/metrics")
    assert (
        'node="bad"' not in metrics and 'dispatcher_cluster_quarantined_nodes{cluster="lab"} 0.0' in metrics
    )


async def test_a_silent_machine_is_marked_and_its_cluster_is_not(site):
    await site.attach_machine("m1")
    (await site.attach_machine("m2")).call.cancel()

    async def marked():
        return "1 silent" in await site.page("/")

    await until(marked)
    page = await site.page("/clusters/lab")
    assert page.count("has been silent for") == 1
    assert "Its agent is not connected" not in page
    assert 'dispatcher_cluster_silent_nodes{cluster="lab"} 1.0' in await site.page("/metrics")
