"""Whatever befalls a cluster or its agent, no job is lost or run twice, and nothing is left behind."""

import signal

from tests.support.control_plane import eventually
from tests.support.kubernetes_fleet import bound_nodes, config_map, service_object, work
from tests.support.manifests import manifest, template, wrapper_v2


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def start(fleet, *names):
    jobs = [fleet.submit(work(name, pods=2)) for name in names]
    return [fleet.wait_until(job, "Running") for job in jobs]


def finish_unseen(fleet, cluster, name):
    cluster.finish(name)
    eventually(lambda: cluster.api.get("Job", name, fleet.namespace)["status"].get("completionTime"))


def assert_each_ran_once(fleet, cluster, jobs):
    for job in jobs:
        fleet.wait_until(job, "Succeeded")
        assert fleet.outcomes(job) == ["succeeded"]
        assert cluster.times_created("jobs", job.name) == 1
    assert cluster.objects() == set()


def test_a_job_is_planned_again_when_another_owner_takes_its_node(fleet, east):
    east.add_nodes("a", "b", cpu=2)
    with east.agent.frozen():
        job = fleet.submit(work("train", cpu=2))
        fleet.wait_until(job, "Starting")
        [taken] = fleet.planned_nodes(job)
        stranger = manifest("v1", "Pod", template(1, nodeName=taken)["spec"], name="stranger")
        east.api.create(stranger, fleet.namespace)

    first, second = fleet.wait_until(job, "Running").attempts  # though it has no retries
    assert (first.outcome, first.reason) == ("refused", "Displaced")
    assert bound_nodes(east.pods("train")) == [second.pods[0].node] != [taken]

    east.finish("train")
    fleet.wait_until(job, "Succeeded")
    assert east.objects() == {"Pod/stranger"}
    assert east.status().available["cpu"] == 3_000


def test_a_wrapper_refused_halfway_leaves_nothing_there_and_tries_another_cluster(fleet, east, west, request):
    east.add_nodes("node")
    west.add_nodes("node")
    holder = east.api.create(service_object("holder", clusterIP="127.99.0.9"), fleet.namespace)
    request.addfinalizer(lambda: east.api.delete(holder))  # Later tests share the namespace.
    objects = config_map("halfway"), service_object("train", clusterIP="127.99.0.9"), work("train")
    job = fleet.submit(wrapper_v2(*objects, annotations={"multicluster-dispatcher/prefer-clusters": "east"}))

    refused, running = fleet.wait_until(job, "Running").attempts
    assert (refused.cluster, refused.reason, running.cluster) == ("east", "Unsuitable", "west")
    assert "Service train" in refused.message and "already allocated" in refused.message
    assert east.times_created("configmaps", "halfway") == 1
    assert east.objects() == {"Service/holder"}


def test_a_wrapper_with_an_invalid_object_fails_and_leaves_none_of_the_others(fleet, east):
    east.add_nodes("node")
    invalid = work("train", restartPolicy="Always")
    failed = fleet.wait_until(fleet.submit(wrapper_v2(config_map("settings"), invalid)), "Failed")
    assert failed.reason == "Invalid"
    assert "Job train" in failed.message and "restartPolicy" in failed.message
    assert east.objects() == set()


def test_a_job_moves_when_its_node_vanishes(fleet, east, west):
    east.add_nodes("a", "b", cpu=2)
    west.add_nodes("c", cpu=4)
    job = fleet.submit(work("train", pods=2, cpu=2, options={"prefer-clusters": "east"}))
    assert fleet.wait_until(job, "Running").cluster == "east"

    east.kubelet.remove_node("b")
    eventually(lambda: fleet.client.get(job).cluster == "west", "the job to move")
    fleet.wait_until(job, "Running")
    assert east.objects() == set()
    assert east.status().available["cpu"] == 2_000
    assert bound_nodes(west.pods()) == ["c", "c"]


def test_a_killed_agent_takes_up_where_it_was(fleet, east):
    east.add_nodes("node", cpu=8)
    steady, ending, cancelled = start(fleet, "steady", "ending", "cancelled")
    before = uids(east.pods("steady"))

    with east.agent.frozen():  # so that it dies with this job assigned, and not yet created
        late = fleet.wait_until(fleet.submit(work("late")), "Starting")
        east.agent.stop(signal.SIGKILL)
    finish_unseen(fleet, east, "ending")
    fleet.client.cancel(cancelled)
    east.start_agent()

    fleet.wait_until(cancelled, "Cancelled")
    fleet.wait_until(late, "Running")
    assert uids(east.pods("steady")) == before
    east.finish("steady")
    east.finish("late")
    assert_each_ran_once(fleet, east, [steady, ending, late])


def test_an_api_server_restart_stalls_no_other_cluster_and_loses_nothing(fleet, east, west):
    east.add_nodes("node")
    [survivor] = start(fleet, "survivor")
    before = uids(east.pods())
    west.add_nodes("node")

    east.plane.stop_api_server()
    try:
        meanwhile = fleet.submit(work("meanwhile", options={"clusters": "east"}))
        fleet.wait_until(fleet.submit(work("elsewhere", options={"clusters": "west"})), "Running")
        eventually(lambda: not east.status().connected, "the agent to hang up")
    finally:
        east.plane.start_api_server()

    fleet.wait_until(meanwhile, "Running")
    assert uids(east.pods("survivor")) == before
    east.finish()
    assert_each_ran_once(fleet, east, [survivor, meanwhile])


def test_what_happened_during_an_expired_watch_is_found(fleet, east):
    east.add_nodes("node")
    kept, missed = start(fleet, "kept", "missed")
    before = uids(east.pods("kept"))
    east.add_nodes("removed")

    with east.agent.frozen():
        east.plane.restart_api_server()  # ends its watches, so that it hears of none of this
        version = east.api.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
        finish_unseen(fleet, east, "missed")
        east.kubelet.remove_node("removed")
        east.kubelet.add_node("added", {"cpu": 16})
        east.plane.restart_api_server()  # forgets the events that it could have resumed from
        assert next(east.api.watch("/api/v1/pods", resourceVersion=version))["object"]["code"] == 410

    fleet.wait_until(missed, "Succeeded")
    eventually(lambda: east.status().capacity["cpu"] == 20_000, "the change of nodes")
    assert uids(east.pods()) == before
    east.finish()
    assert_each_ran_once(fleet, east, [kept, missed])
