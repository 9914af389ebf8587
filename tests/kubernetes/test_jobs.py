"""Jobs reach the right one of two real control planes, run where they were planned, and are removed."""

import pytest

from tests.support.control_plane import eventually
from tests.support.kubernetes_fleet import bound_nodes, config_map, service_object, work
from tests.support.manifests import manifest, template, wrapper_v1, wrapper_v2


def test_a_batch_job_goes_to_the_only_cluster_whose_nodes_fit_it(fleet, east, west):
    east.add_nodes("small-0", "small-1", "small-2", "small-3", "small-4", cpu=2)  # enough only in sum
    west.add_nodes("large-0", "large-1", "large-2", cpu=8)
    job = fleet.json("submit", fleet.write("job.yaml", work("train", pods=2, cpu=3)))[0]["id"]

    assert fleet.wait_until(job, "Running").cluster == "west"
    # Left to itself, the cluster's scheduler would have spread the pods.
    assert len(set(fleet.planned_nodes(job))) == 1
    assert bound_nodes(west.pods()) == fleet.planned_nodes(job)
    assert east.objects() == set()

    west.finish("train")
    fleet.wait_until(job, "Succeeded")
    assert west.objects() == set()
    assert west.status().available["cpu"] == 24_000


@pytest.mark.parametrize(
    "wrap",
    [wrapper_v2, lambda *objects: wrapper_v1(*({"generictemplate": each} for each in objects))],
    ids=["v1beta2", "v1beta1"],
)
def test_a_wrapper_is_created_and_removed_as_one(fleet, east, west, wrap):
    east.add_nodes("large-0", "large-1", "large-2", cpu=4)
    west.add_nodes("small-0", "small-1", "small-2", cpu=2)
    volumes = [{"name": "settings", "configMap": {"name": "settings"}}]
    train = work("train", pods=2, cpu=3, volumes=volumes)
    job = fleet.submit(wrap(train, service_object("train"), config_map("settings")))

    assert fleet.wait_until(job, "Running").cluster == "east"
    assert east.objects() >= {"Job/train", "Service/train", "ConfigMap/settings"}
    assert bound_nodes(east.pods()) == fleet.planned_nodes(job)

    east.finish("train")
    fleet.wait_until(job, "Succeeded")
    assert east.objects() == west.objects() == set()


def test_a_job_goes_only_where_its_kind_is_served(fleet, east, west):
    kind = "kubeflow.org/v1/PaddleJob"
    for cluster in (east, west):
        cluster.plane.remove_crd(kind)
        cluster.add_nodes("node")
    roles = {"paddleReplicaSpecs": {"Worker": {"template": template()}}}
    annotations = {"multicluster-dispatcher/prefer-clusters": "east"}
    job = fleet.submit(manifest("kubeflow.org/v1", "PaddleJob", roles, annotations=annotations))
    # An agent may not have seen the removal yet, and then refuses the job.
    refused = len(fleet.wait_until(job, "Pending", "NeverFits").attempts)

    west.plane.install_crds(kind)
    [created] = eventually(lambda: west.api.list(kind, fleet.namespace), "the PaddleJob")
    assert created["metadata"]["name"] == "work"
    assert [attempt.cluster for attempt in fleet.client.get(job).attempts[refused:]] == ["west"]

    fleet.client.cancel(job)
    fleet.wait_until(job, "Cancelled")
    assert west.api.list(kind, fleet.namespace) == []


def test_a_job_goes_only_where_its_volume_claim_exists(fleet, east, west):
    east.add_nodes("node")
    west.add_nodes("node")
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "dataset"}}]
    job = fleet.submit(work("train", options={"prefer-clusters": "east"}, volumes=volumes))
    assert job.state == "Pending"
    assert "dataset" in fleet.client.get(job).message

    west.plane.add_volume(fleet.namespace, "dataset")
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    west.api.create(manifest("v1", "PersistentVolumeClaim", claim, name="dataset"), fleet.namespace)
    assert [attempt.cluster for attempt in fleet.wait_until(job, "Running").attempts] == ["west"]

    west.finish("train")
    fleet.wait_until(job, "Succeeded")
    assert (
        "deletionTimestamp"
        not in west.api.get("PersistentVolumeClaim", "dataset", fleet.namespace)["metadata"]
    )


def test_a_native_jobs_pods_can_find_each_other(fleet, east):
    east.add_nodes("a", "b", cpu=2)
    pods = {"image": "example/work:1", "requests": {"cpu": 1}, "command": ["train"]}
    sets = [{"name": "leader", **pods}, {"name": "worker", "count": 2, **pods}]
    job = fleet.submit({"name": "ring", "podSets": sets})
    fleet.wait_until(job, "Running")
    assert bound_nodes(east.pods()) == fleet.planned_nodes(job)

    by_rank = {variables(pod)["RANK"]: pod for pod in east.pods()}
    assert sorted(by_rank) == ["0", "1", "2"]
    leader = by_rank["0"]
    assert variables(leader)["DISPATCHER_SET"] == "leader"
    # Cluster DNS answers for HOSTNAME.SUBDOMAIN if a headless Service of that name selects the pod.
    hostname, subdomain = leader["spec"]["hostname"], leader["spec"]["subdomain"]
    headless = east.api.get("Service", subdomain, fleet.namespace)["spec"]
    assert (headless["clusterIP"], headless["publishNotReadyAddresses"]) == ("None", True)
    assert headless["selector"].items() <= leader["metadata"]["labels"].items()
    for each in map(variables, by_rank.values()):
        assert each["MASTER_ADDR"].split(".")[:2] == [hostname, subdomain]
        assert (each["WORLD_SIZE"], each["MASTER_PORT"]) == ("3", variables(leader)["MASTER_PORT"])

    east.finish()
    fleet.wait_until(job, "Succeeded")
    assert east.objects() == set()


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


def test_preemption_removes_a_whole_victim_before_its_claimant_starts(fleet, east):
    east.add_nodes("a", "b", cpu=2)
    victim = fleet.submit(work("victim", pods=2, cpu=2))
    fleet.wait_until(victim, "Running")
    for pod in east.pods():
        east.kubelet.tell(pod, stuck="terminating")

    claimant = fleet.submit(work("claimant", cpu=2, options={"priority": 10}))
    eventually(lambda: all("deletionTimestamp" in pod["metadata"] for pod in east.pods()), "the eviction")
    first, last = east.pods()
    east.kubelet.tell(first, stuck=None)
    eventually(lambda: len(east.pods()) == 1, "one of the victim's pods to go")
    assert fleet.client.get(claimant).reason == "WaitingForVictims"
    assert "Job/claimant" not in east.objects()

    east.kubelet.tell(last, stuck=None)
    fleet.wait_until(claimant, "Running")
    assert not any("victim" in name for name in east.objects())
    assert fleet.outcomes(victim) == ["preempted"]

    east.finish("claimant")
    fleet.wait_until(victim, "Running")
    assert bound_nodes(east.pods()) == ["a", "b"]


def test_only_a_job_that_names_a_flavor_runs_on_its_tainted_nodes(fleet, east):
    east.kubelet.add_node("cheap", {"cpu": 4}, taints=[{"key": "spot", "effect": "NoSchedule"}])
    east.wait_until_seen()
    fleet.client.apply(
        {"flavors": [{"name": "spot", "tolerations": [{"key": "spot", "operator": "Exists"}]}]}
    )
    named, plain = fleet.submit(work("named", options={"flavors": "spot"})), fleet.submit(work("plain"))

    fleet.wait_until(named, "Running")
    fleet.wait_until(plain, "Pending", "NeverFits")
    assert bound_nodes(east.pods()) == ["cheap"]
    east.finish("named")
    fleet.wait_until(named, "Succeeded")
    fleet.client.delete_flavor("spot")
