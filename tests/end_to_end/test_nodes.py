"""Bad nodes and the commands for single nodes, on real processes."""

from tests.support.live import PATIENCE, wait_for

GPU = "nvidia.com/gpu"


def gpu_job(service, name, **options):
    entry = service.job(name, **options)
    entry["podSets"][0]["requests"] = {GPU: 1}
    return entry


def test_a_bad_node_costs_few_copies_and_is_shown_with_its_reason(fresh):
    fresh.serve()
    fresh.agent({"name": "lab", "nodes": [{"name": "n", "count": 3, "resources": {GPU: 4}}]})
    client = fresh.client
    sweep = client.submit(gpu_job(fresh, "sweep", script="test $DISPATCHER_NODE != n-0", copies=40))
    assert 3 <= sum(job.state == "Failed" for job in client.wait(sweep, timeout=PATIENCE)) <= 8
    assert [each.state for each in client.nodes()] == ["quarantined", "ready", "ready"]
    assert "while the same work ran well on other nodes" in fresh.run("nodes").stdout
    [decision] = [each for each in client.audit(cluster="lab") if each.kind == "quarantine"]
    assert list(decision.nodes) == ["n-0"]
    assert "run `dispatcher uncordon lab --node n-0`" in fresh.run("uncordon", "n-0", code=1).stderr
    assert "lab has no node 'n0'" in fresh.run("nodes", "lab", "--node", "n0", code=1).stderr
    assert fresh.json("uncordon", "lab", "--node", "n-0")["state"] == "ready"


def test_a_cordoned_gpu_is_never_handed_out_and_a_drain_moves_only_its_job(fresh):
    fresh.serve()
    fresh.agent({"name": "lab", "nodes": [{"name": "box", "resources": {GPU: 3}}]})
    client = fresh.client
    script = 'echo $CUDA_VISIBLE_DEVICES >> "$0/gpus-$DISPATCHER_COPY"; sleep 300'

    def gpus():
        return sorted(file.read_text().split() for file in fresh.folder.glob("gpus-*"))

    assert "it has 0, 1, 2" in fresh.run("cordon", "lab", "--gpu", "3", code=1).stderr
    client.cordon("lab", gpu=0, reason="Xid 79")
    client.submit(gpu_job(fresh, "a", script=script, copies=2))
    wait_for(lambda: gpus() == [["1"], ["2"]])
    wait_for(lambda: {job.state for job in client.jobs()} == {"Running"})
    [box] = client.nodes("lab")
    assert (box.state, box.capacity[GPU], box.available[GPU], len(box.jobs)) == ("ready", 2, 0, 2)
    assert box.message == "its GPU 0 is cordoned by admin: Xid 79"

    drained = fresh.json("drain", "lab", "--node", "box", "--gpu", "2", "--deadline", "0s")
    assert (drained["cordonedGpus"], len(drained["jobs"])) == (["0", "2"], 1)
    [moved] = client.jobs(state="Pending")
    assert "GPU 2 is cordoned" in " ".join(client.why(moved).notes)
    client.uncordon("lab", gpu=0)
    wait_for(lambda: gpus() == [["1"], ["2", "0"]])
