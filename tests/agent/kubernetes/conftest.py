import pytest

from tests.support.kubernetes_agent import NODES, Site
from tests.support.operators import CUSTOM_KINDS

_WIDGETS = [{"apiGroups": ["example.com"], "resources": ["widgets"]}]


@pytest.fixture
async def site(control_plane):
    """Three nodes of eight CPUs, and an open backend."""
    control_plane.install_crds(*CUSTOM_KINDS, "example.com/v1/Widget")
    namespace = control_plane.new_namespace()
    for name in NODES:
        control_plane.kubelet.add_node(name, {"cpu": 8, "nvidia.com/gpu": 2}, {"rack": "a"})
    site = Site(control_plane, namespace, control_plane.agent_kubeconfig([namespace], extraKinds=_WIDGETS))
    yield await site.open()
    await site.close()
