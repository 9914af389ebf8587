"""Dependencies, sweeps and reruns on a real control plane."""

from tests.support.control_plane import eventually
from tests.support.kubernetes_fleet import config_map, work


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


def test_a_pipeline_of_manifests_with_a_sweep_in_it(fleet, east):
    east.add_nodes("node")
    options = {"after": "prepare", "matrix": "{lr: [0.10, 1e-3, 5]}", "max-running": 2}
    train = work("train", options=options, volumes=[{"name": "v", "configMap": {"name": "settings"}}])
    prepare = fleet.submit(work("prepare"))
    copies = fleet.client.submit(fleet.write("train.yaml", [train, config_map("settings")]))
    report = fleet.submit(work("report", options={"after": "train"}))
    fleet.wait_until(prepare, "Running")
    assert {fleet.client.get(job).reason for job in [*copies, report]} == {"WaitingForJobs"}

    east.finish("prepare")
    for job in copies[:2]:
        fleet.wait_until(job, "Running")
    assert fleet.client.get(copies[2]).reason == "Throttled"
    assert {"Job/train-0", "Job/train-1", "ConfigMap/settings-0", "ConfigMap/settings-1"} <= east.objects()
    [second] = east.pods("train-1")
    assert variables(second).items() >= {"lr": "1e-3", "DISPATCHER_COPY": "1"}.items()
    assert second["spec"]["volumes"][0]["configMap"]["name"] == "settings-1"

    east.kubelet.tell(second, exit_code=1)
    fleet.wait_until(copies[2], "Running")
    east.finish("train-0")
    east.finish("train-2")
    assert fleet.wait_until(report, "Cancelled").reason == "DependencyFailed"

    again, report = fleet.client.rerun(labels={"sweep": "train"}, failed=True)
    fleet.wait_until(again, "Running")
    assert [variables(pod)["lr"] for pod in east.pods("train-1")] == ["1e-3"]
    east.finish("train-1")
    fleet.wait_until(report, "Running")
    east.finish("report")
    fleet.wait_until(report, "Succeeded")
    eventually(lambda: not any("settings" in name for name in east.objects()), "the ConfigMaps to go")


def test_the_pods_of_a_job_files_matrix_get_their_values(fleet, east):
    east.add_nodes("node")
    pods = {"image": "image", "command": ["fit", "$(lr)"], "requests": {"cpu": 1}}
    copies = fleet.client.submit({"name": "fit", "matrix": {"lr": ["0.10", "2"]}, "podSets": [pods]})
    for job in copies:
        fleet.wait_until(job, "Running")
    assert sorted(variables(pod)["lr"] for pod in east.pods()) == ["0.10", "2"]
    east.finish()
    for job in copies:
        fleet.wait_until(job, "Succeeded")
