"""The tutorial for a platform team is followed with the built image, from `helm install` to a team's job."""

import re

import pytest

from tests.kubelet.rig.images import BUSYBOX
from tests.support.control_plane.programs import ROOT
from tests.support.manifests import manifest
from tests.support.manual import Terminal, read, steps

IMAGE = "rig.invalid/dispatcher"
ARCHIVE = ROOT / ".tools/dispatcher.tar"  # `make test-charts` builds it
FIRST_JOB = "examples/kubernetes/first-job.yaml"
# Such ids as OpenShift assigns. The image knows none of them.
OTHER_USER = " ".join(
    f"--set podSecurityContext.{id}" for id in ("runAsUser=1000680000", "runAsGroup=0", "fsGroup=1000680000")
)


@pytest.fixture
def terminal(cluster, tmp_path):
    cluster.start_kube_proxy()
    for node in cluster.nodes:
        node.load_image(ARCHIVE)
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    (tmp_path / FIRST_JOB).parent.mkdir(parents=True)
    (tmp_path / FIRST_JOB).write_text(re.sub(r"busybox:\S+", BUSYBOX, read(FIRST_JOB)))
    return Terminal(tmp_path, cluster.environment)


def add_disk(cluster, namespace, claim):
    """An empty folder that belongs to root, as a new disk does."""
    folder = cluster.folder / "disk"
    folder.mkdir(mode=0o755)
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [cluster.nodes[0].name]}
    spec = {
        "capacity": {"storage": "1Ti"},
        "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": namespace, "name": claim},
        "local": {"path": str(folder)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    }
    cluster.api.create(manifest("v1", "PersistentVolume", spec, name="disk"))


def check_that_a_refused_agent_fails_its_install(terminal, install):
    terminal.type("kubectl -n dispatcher-agent create secret generic wrong --from-literal=token=wrong")
    failing = f"! {install.commands.strip()} --set dispatcher.tokenSecret=wrong --timeout 45s"
    assert "INSTALLATION FAILED" in terminal.type(failing)
    log = terminal.type("kubectl -n dispatcher-agent logs --follow deployment/dispatcher-agent")
    assert "the dispatcher refused this agent's token" in log
    terminal.type("helm uninstall dispatcher-agent -n dispatcher-agent --wait")


def test_from_helm_install_to_a_teams_first_job(cluster, terminal):
    names, _image, certificate, install, sign_in, *rest = steps("docs/tutorials/install-on-kubernetes.md")
    agent_secrets, install_agent, clusters, first_job, add_namespace, add_queue = rest
    restrict = "kubectl label namespace {} pod-security.kubernetes.io/enforce=restricted"
    add_disk(cluster, "dispatcher", "dispatcher")

    # The rig has no load balancer, but reaches Services and their names itself.
    host = "dispatcher.dispatcher.svc.cluster.local"
    terminal.follow(names, {"dispatcher.example.com": host, "registry.example/dispatcher": IMAGE})
    terminal.follow(certificate)
    terminal.type(restrict.format("dispatcher"))
    terminal.follow(install, {"LoadBalancer": "ClusterIP"})
    terminal.follow(sign_in)

    terminal.follow(agent_secrets)
    terminal.type(restrict.format("dispatcher-agent"))
    check_that_a_refused_agent_fails_its_install(terminal, install_agent)
    terminal.follow(install_agent)
    assert clusters.missing_from(terminal.type(clusters.commands)) == []  # at once, since helm has waited
    terminal.follow(first_job)
    terminal.follow(add_namespace)
    terminal.follow(add_queue)

    # The database outlasts its pod, and both programs run as any user.
    for name in ("dispatcher", "dispatcher-agent"):
        terminal.type(
            f"helm upgrade {name} deploy/charts/{name} -n {name} --wait --reuse-values {OTHER_USER}"
        )
        assert terminal.type(f"kubectl -n {name} exec deployment/{name} -- id -u") == "1000680000\n"
    terminal.type(f"dispatcher submit {FIRST_JOB} --wait")
    assert terminal.type("dispatcher jobs --all").count("Succeeded") == 3
