"""The chart's webhook and policy, as Helm installs, upgrades and reinstalls them."""

from tests.adoption.conftest import labelled
from tests.support.control_plane import eventually
from tests.support.control_plane.api import ApiError
from tests.support.control_plane.helm import AGENT_CHART, AGENT_VALUES, helm
from tests.support.control_plane.plane import ControlPlane
from tests.support.kubernetes_fleet import config_map, work


def test_an_upgrade_keeps_the_certificate_and_a_reinstalled_policy_follows_the_queues(first_plane):
    # It needs a server of its own, where no other policy keeps ConfigMaps watched.
    with ControlPlane(bare=True) as plane:
        home, jobs = plane.new_namespace(), plane.new_namespace()
        values = AGENT_VALUES | {"adopt": True, "jobNamespaces": [jobs]}

        def run(*arguments, **options):
            helm(*arguments, f"--namespace={home}", kubeconfig=plane.kubeconfig, **options)

        def refused(queue):
            try:
                plane.api.request(
                    "POST", f"{plane.api.path('Job', jobs)}?dryRun=All", labelled(work("x"), queue)
                )
            except ApiError as error:
                return "takes only workloads that are held" in str(error)
            return False

        run("install", AGENT_CHART.name, AGENT_CHART, values=values)
        certificates = plane.api.get("Secret", "dispatcher-agent-webhook", home)["data"]
        run("upgrade", AGENT_CHART.name, AGENT_CHART, values=values)
        assert plane.api.get("Secret", "dispatcher-agent-webhook", home)["data"] == certificates

        queues = plane.create(
            config_map("dispatcher-adopting-queues") | {"data": {f"{jobs}.old": "old"}}, home
        )
        eventually(lambda: refused("old"))
        run("uninstall", AGENT_CHART.name)
        eventually(lambda: not refused("old"))
        run("install", AGENT_CHART.name, AGENT_CHART, values=values)
        plane.api.patch(queues, {"data": {f"{jobs}.old": None, f"{jobs}.new": "new"}})
        eventually(lambda: refused("new") and not refused("old"))
