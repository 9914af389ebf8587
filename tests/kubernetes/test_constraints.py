"""What the real scheduler and admission enforce is planned for, and a job leaves a node that refuses it."""

from tests.support.control_plane import eventually
from tests.support.kubernetes_fleet import bound_nodes, work
from tests.support.manifests import apart_from, batch_job, manifest, template, with_port

GPU = "nvidia.com/gpu"


def job_of(name, pod, pods=1):
    pod["spec"]["restartPolicy"] = "Never"
    return batch_job(pod, {"name": name}, parallelism=pods, backoffLimit=0)


def stranger(fleet, east, node, pod):
    body = manifest("v1", "Pod", pod["spec"] | {"nodeName": node}, name=f"on-{node}", **pod["metadata"])
    east.api.create(body, fleet.namespace)


def history(fleet, job):
    return [(attempt.reason, attempt.pods[0].node) for attempt in fleet.client.get(job).attempts]


def wait_until_planned_on(fleet, document, nodes):
    def planned():
        [job] = fleet.client.preview_submit(document).jobs
        return job.cluster, sorted(job.nodes)

    eventually(lambda: planned() == ("east", nodes), f"a dry run to choose {nodes}")


def runs_again(fleet, job):
    eventually(lambda: len(fleet.client.get(job).attempts) > 1, "another attempt")
    fleet.wait_until(job, "Running")


def test_jobs_start_at_their_first_attempt_where_the_scheduler_will_have_them(fleet, east):
    fleet.apply_queues({"name": "hosts", "privileged": True})
    east.plane.add_volume(fleet.namespace, "zonal", node="large")
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = east.plane.create(manifest("v1", "PersistentVolumeClaim", wanted, name="zonal"), fleet.namespace)
    eventually(lambda: east.api.get(claim["kind"], "zonal", fleet.namespace)["status"]["phase"] == "Bound")
    stranger(fleet, east, "small", with_port(8080))
    east.kubelet.add_node("gpus", {GPU: 1}, taints=[{"key": GPU, "value": "present", "effect": "NoSchedule"}])
    for name, cpu in (("small", 16), ("medium", 32), ("large", 64)):
        east.add_nodes(name, cpu=cpu)

    gpu, on_host = template(), template(hostNetwork=True)
    gpu["spec"]["containers"][0]["resources"]["limits"] = {GPU: 1}
    on_host["spec"]["containers"][0]["ports"] = [{"containerPort": 29500}]
    mounts = template(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "zonal"}}])
    cases = {
        "gpu": (gpu, ["gpus"]),
        "disk": (mounts, ["large"]),
        "port": (with_port(8080), ["large", "medium"]),
        "network": (on_host, ["large", "medium", "small"]),
        "apart": (apart_from(app="train"), ["large", "medium", "small"]),
    }
    documents = [job_of(name, pod, len(nodes)) for name, (pod, nodes) in cases.items()]
    for document in documents:
        document["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "hosts"}
    # Volumes, pods and nodes are watched apart, so the dispatcher hears of them in any order.
    for document, (_, nodes) in zip(documents, cases.values(), strict=True):
        wait_until_planned_on(fleet, document, nodes)
    [warning] = fleet.client.preview_submit(work("huge", cpu=999)).warnings  # It has a Kubernetes cluster.
    assert "can never fit" in warning
    for job in list(map(fleet.submit, documents)):
        assert len(fleet.wait_until(job, "Running").attempts) == 1
        assert bound_nodes(east.pods(job.name)) == cases[job.name][1]
    taken = {each.name for each in fleet.client.nodes("east") if each.available.get("host-port-8080") == 0}
    assert taken == {"small", "medium", "large"}


def test_a_node_that_the_scheduler_or_the_kubelet_refuses_is_avoided_and_uses_no_retry(fleet, east):
    for name, cpu in (("crowded", 2), ("broken", 4), ("good", 8)):
        east.add_nodes(name, cpu=cpu)
    stranger(fleet, east, "crowded", template(0, {"labels": {"app": "database"}}))
    east.kubelet.rejecting.add("broken")
    job = fleet.submit(job_of("train", apart_from(app="database") | {"metadata": {}}))

    scheduler, kubelet, _ = fleet.wait_until(job, "Running").attempts
    assert history(fleet, job) == [("Displaced", "crowded"), ("Displaced", "broken"), (None, "good")]
    assert "anti-affinity" in scheduler.message and "UnexpectedAdmissionError" in kubelet.message


def test_a_drained_job_moves_and_uses_no_retry(fleet, east):
    east.add_nodes("drained", cpu=4)
    patient = work("patient")
    patient["spec"]["backoffLimit"] = 6
    plain = {"name": "plain", "podSets": [{"requests": {"cpu": 1}, "image": "work"}]}
    jobs = [fleet.wait_until(fleet.submit(each), "Running") for each in (work("strict"), patient, plain)]
    east.add_nodes("idle", cpu=4)

    east.api.patch(east.api.get("Node", "drained"), {"spec": {"unschedulable": True}})
    for pod in east.pods():
        east.api.evict(pod)
    for job in jobs:
        runs_again(fleet, job)
        assert history(fleet, job) == [("Disrupted", "drained"), (None, "idle")]


def test_only_the_pod_that_is_stuck_on_a_dead_node_keeps_its_room(fleet, east):
    east.add_nodes("healthy", "dead", cpu=2)
    job = fleet.wait_until(fleet.submit(work("gang", pods=2, cpu=2)), "Running")
    east.kubelet.set_ready("dead", False)
    [stuck] = (pod for pod in east.pods() if pod["spec"]["nodeName"] == "dead")
    east.api.evict(stuck)

    small = fleet.wait_until(fleet.submit(work("small", cpu=2)), "Running")
    assert fleet.planned_nodes(small) == ["healthy"] and fleet.client.get(job).state == "Stopping"
    east.finish("small")
    east.add_nodes("spare", cpu=2)
    east.kubelet.remove_node("dead", leave_pods=True)
    runs_again(fleet, job)
    assert bound_nodes(east.pods("gang")) == ["healthy", "spare"]


def test_an_elastic_gang_grows_elsewhere_when_the_scheduler_refuses_a_further_pod(fleet, east):
    east.add_nodes("first", cpu=1)
    pod = apart_from(app="database") | {"metadata": {}}
    job = fleet.submit({"name": "elastic", "podSets": [{"count": 2, "min": 1, "template": pod}]})
    fleet.wait_until(job, "Running")
    stranger(fleet, east, "crowded", template(0, {"labels": {"app": "database"}}))
    east.add_nodes("crowded", cpu=1)
    eventually(lambda: "crowded" in fleet.planned_nodes(job), "the gang to grow")
    east.add_nodes("good", cpu=1)

    eventually(lambda: bound_nodes(east.pods()) == ["crowded", "first", "good"], "the pod to move")
    assert history(fleet, job) == [(None, "first")]
