import pytest

from tests.support.kubernetes_agent import NODES, KubernetesCluster
from tests.support.operators import CUSTOM_KINDS

_WIDGETS = [{"apiGroups": ["example.com"], "resources": ["widgets"]}]


@pytest.fixture
async def cluster(control_plane):
    """Three nodes of eight CPUs, and an open backend."""
    control_plane.install_crds(*CUSTOM_KINDS, "example.com/v1/Widget")
    namespace = control_plane.new_namespace()
    for name in NODES:
        control_plane.kubelet.add_node(name, {"cpu": 8, "nvidia.com/gpu": 2}, {"rack": "a"})
    cluster = KubernetesCluster(
        control_plane, namespace, control_plane.agent_kubeconfig([namespace], extraKinds=_WIDGETS)
    )
    yield await cluster.open()
    await cluster.close()
