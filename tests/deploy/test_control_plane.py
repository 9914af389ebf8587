"""Other tests trust the control planes to refuse and to clean up, so that is checked here."""

import subprocess
import sys

import psutil

from tests.support.control_plane import ApiError, eventually
from tests.support.control_plane.programs import ROOT


def pod(name, **orders):
    annotations = {f"stand-in/{key}": value for key, value in orders.items()}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example"}]},
    }


def test_the_stand_in_runs_pods_as_told(control_plane):
    api, kubelet = control_plane.api, control_plane.kubelet
    namespace = control_plane.new_namespace()
    kubelet.add_node("a")
    slow = api.create(pod("slow", stuck="pulling", log="one\ntwo\n"), namespace)

    def status():
        return api.get("Pod", "slow", namespace)["status"]

    containers = eventually(lambda: status().get("containerStatuses"))
    assert containers[0]["state"]["waiting"]["reason"] == "ImagePullBackOff"
    kubelet.tell(slow, stuck="terminating", exit_code=3)
    eventually(lambda: status()["phase"] == "Failed")
    assert status()["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 3
    assert api.request("GET", f"{api.path_of(slow)}/log?tailLines=1") == "two\n"

    running = api.create(pod("running"), namespace)
    eventually(lambda: api.get("Pod", "running", namespace)["status"]["phase"] == "Running")
    api.delete(running)
    eventually(lambda: not api.get("Pod", "running", namespace))


def test_the_agents_account_is_held_to_its_chart(control_plane, kubernetes_programs, tmp_path):
    allowed, other = control_plane.new_namespace(), control_plane.new_namespace()
    kubeconfig = control_plane.agent_kubeconfig([allowed])

    def can_list_secrets(namespace):
        kubectl = [kubernetes_programs["kubectl"], f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}"]
        return subprocess.run([*kubectl, "get", "secrets", "-n", namespace], check=False).returncode == 0

    eventually(lambda: can_list_secrets(allowed))
    assert not can_list_secrets(other)
    eventually(lambda: any(f"/{other}/secrets" in each for each in control_plane.forbidden_requests()))


def test_a_crd_is_served_until_it_is_removed(control_plane):
    kind = "example.test/v1/Widget"
    control_plane.install_crds(kind)
    assert control_plane.api.list(kind) == []
    control_plane.remove_crd(kind)

    def is_unknown():
        try:
            control_plane.api.list(kind)
        except ApiError as error:
            return error.status == 404
        return False

    eventually(is_unknown, "the kind to go")  # The API server hears of the removal through a watch.


def test_no_program_outlives_a_killed_test_run(kubernetes_programs, tmp_path):
    script = """if True:
        import pathlib, sys
        from tests.support.control_plane.servers import Servers
        servers = Servers(pathlib.Path(sys.argv[1]))
        servers.etcd.start()
        sys.stdin.read()
    """
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], cwd=ROOT, stdin=subprocess.PIPE) as run:
        children = psutil.Process(run.pid).children
        [etcd] = eventually(lambda: [child for child in children() if child.name() == "etcd"])
        run.kill()

    def has_ended():
        try:
            return etcd.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert eventually(has_ended)
