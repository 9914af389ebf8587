"""What the charts render and refuse, and how little the agent's account may do."""

import re
import tomllib

import pytest
import yaml

from dispatcher.formats.manifests.kinds import KINDS
from tests.support.control_plane import eventually
from tests.support.control_plane.helm import (
    AGENT_CHART,
    AGENT_VALUES,
    DISPATCHER_CHART,
    DISPATCHER_VALUES,
    HelmError,
    helm,
    render,
)
from tests.support.control_plane.programs import ROOT
from tests.support.grafana import DASHBOARD

pytestmark = pytest.mark.usefixtures("kubernetes_programs")

LEAST = {AGENT_CHART: AGENT_VALUES, DISPATCHER_CHART: DISPATCHER_VALUES}
each_chart = pytest.mark.parametrize("chart", LEAST, ids=lambda chart: chart.name)


def rendered(chart, **values):
    return {body["kind"]: body for body in render(chart, LEAST[chart] | values, "fleet")}


def pod_spec(chart, **values):
    return rendered(chart, **values)["Deployment"]["spec"]["template"]["spec"]


@each_chart
def test_it_passes_lint(chart):
    assert "0 chart(s) failed" in helm("lint", "--strict", chart, "--namespace=fleet", values=LEAST[chart])


@each_chart
def test_it_agrees_with_the_package(chart):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((chart / "Chart.yaml").read_text())["appVersion"] == version


@each_chart
def test_it_leaves_the_user_and_the_groups_to_openshift(chart):
    bodies = render(chart, LEAST[chart], "fleet", "--api-versions=security.openshift.io/v1")
    assert not re.search("'(runAsUser|runAsGroup|fsGroup)'", str(bodies))
    assert "'runAsNonRoot': True" in str(bodies)


def test_the_grafana_dashboard_is_shipped_on_request():
    assert "ConfigMap" not in rendered(DISPATCHER_CHART)
    made = rendered(DISPATCHER_CHART, grafanaDashboard={"enabled": True, "namespace": "watch"})["ConfigMap"]
    assert (made["metadata"]["namespace"], made["metadata"]["labels"]["grafana_dashboard"]) == ("watch", "1")
    assert made["data"] == {"dispatcher.json": DASHBOARD.read_text()}


def test_the_key_is_in_a_secret_that_the_chart_makes_unless_one_is_named():
    def mounted(**values):
        volumes = {each["name"]: each for each in pod_spec(DISPATCHER_CHART, **values)["volumes"]}
        return volumes["key"]["secret"]["secretName"]

    made = rendered(DISPATCHER_CHART)["Secret"]
    assert (made["metadata"]["name"], made["immutable"]) == (mounted(), True)
    assert mounted(key={"secretName": "mine"}) == "mine"
    assert "Secret" not in rendered(DISPATCHER_CHART, key={"secretName": "mine"})


@pytest.mark.parametrize("allowed", [True, False])
def test_the_agent_may_enter_pods_unless_that_is_switched_off(allowed):
    bodies = str(render(AGENT_CHART, AGENT_VALUES | {"exec": allowed}, "fleet"))
    assert ("pods/portforward" in bodies, "--no-exec" in bodies) == (allowed, not allowed)


def test_elsewhere_the_volume_belongs_to_the_images_group():
    group = pod_spec(DISPATCHER_CHART)["securityContext"]["fsGroup"]
    assert re.search(rf"\nUSER [1-9]\d*:{group}\n", (ROOT / "deploy/Dockerfile").read_text())


@each_chart
def test_another_user_can_be_chosen(chart):
    chosen = {"runAsUser": 1000680000, "fsGroup": 1000680000}
    context = pod_spec(chart, podSecurityContext=chosen)["securityContext"]
    assert context == pod_spec(chart)["securityContext"] | chosen


@each_chart
def test_two_of_its_pods_never_run_at_once(chart):
    deployment = rendered(chart)["Deployment"]["spec"]
    assert (deployment["replicas"], deployment["strategy"]) == (1, {"type": "Recreate"})


@pytest.mark.parametrize(
    ("chart", "values", "message"),
    [
        (DISPATCHER_CHART, {"tls": {}}, "set tls.secretName"),
        (DISPATCHER_CHART, {"insecure": True}, "contradicts"),
        (DISPATCHER_CHART, {"image": {}}, "set image.repository"),
        (DISPATCHER_CHART, {"persistance": {}}, "persistance"),
        (AGENT_CHART, {"cluster": ""}, "set cluster"),
        (AGENT_CHART, {"dispatcher": {}}, "set dispatcher.address"),
        (AGENT_CHART, {"dispatcher": {"address": "a:1", "caSecret": "ca", "insecure": True}}, "contradicts"),
        (AGENT_CHART, {"jobNamespaces": ["fleet"]}, "jobs could read the agent's token"),
        (AGENT_CHART, {"jobNamespaces": []}, "jobNamespaces"),
    ],
)
def test_a_bad_value_is_named(chart, values, message):
    with pytest.raises(HelmError, match=re.escape(message)):
        rendered(chart, **values)


def test_tls_is_off_only_on_request():
    [server] = pod_spec(DISPATCHER_CHART, tls={}, insecure=True)["containers"]
    assert "--insecure" in server["args"]
    assert server["readinessProbe"]["httpGet"]["scheme"] == "HTTP"

    def agent_variables(**dispatcher):
        [agent] = pod_spec(AGENT_CHART, dispatcher={"address": "a:1", **dispatcher})["containers"]
        return {each["name"] for each in agent["env"]}

    assert agent_variables(insecure=True) - agent_variables() == {"DISPATCHER_INSECURE"}


def test_the_databases_url_comes_from_a_secret():
    def sources(**values):
        [server] = pod_spec(DISPATCHER_CHART, **values)["containers"]
        return [each["valueFrom"] for each in server["env"] if each["name"] == "DISPATCHER_DATABASE"]

    assert sources() == []
    assert sources(database={"secretName": "pg"}) == [{"secretKeyRef": {"name": "pg", "key": "url"}}]


def test_an_existing_claim_takes_the_place_of_the_charts():
    values = {"persistence": {"existingClaim": "restored"}}
    assert "PersistentVolumeClaim" not in rendered(DISPATCHER_CHART, **values)
    assert (
        pod_spec(DISPATCHER_CHART, **values)["volumes"][0]["persistentVolumeClaim"]["claimName"] == "restored"
    )


def test_the_agent_may_make_every_kind_but_only_in_jobs_namespaces(control_plane):
    jobs = control_plane.new_namespace()
    extra = {"apiGroups": ["example.test"], "resources": ["widgets"]}
    kubeconfig = control_plane.agent_kubeconfig([jobs], extraKinds=[extra])
    home = yaml.safe_load(kubeconfig.read_text())["contexts"][0]["context"]["namespace"]

    def may(verb, resource, namespace="", group="", subresource=""):
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        user = f"system:serviceaccount:{home}:dispatcher-agent"
        review = {"spec": {"user": user, "resourceAttributes": asked | {"namespace": namespace}}}
        answer = control_plane.api.request(
            "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review
        )
        return answer["status"]["allowed"]

    eventually(lambda: may("create", "widgets", jobs, "example.test"))
    for kind in KINDS:
        assert may("create", kind.resource, jobs, kind.group), kind
        assert not may("create", kind.resource, "kube-system", kind.group), kind
    for namespace in ("", home, "kube-system"):
        assert not may("list", "secrets", namespace)
        assert may("delete", "pods", namespace) == (namespace == home)  # There it asks for nodes with pods.
    assert not may("patch", "nodes")
    assert may("create", "pods", jobs, subresource="exec")
    assert not any(may("create", "pods", each, subresource="exec") for each in ("", home, "kube-system"))
    assert not may("create", "rolebindings", jobs, "rbac.authorization.k8s.io")


def test_the_file_store_can_be_in_s3_with_its_credentials_from_a_secret():
    files = {"url": "s3://bucket/prefix", "secretName": "bucket-keys"}
    [container] = pod_spec(DISPATCHER_CHART, files=files, retention="90d")["containers"]
    assert {"--files=s3://bucket/prefix", "--retention=90d"} <= set(container["args"])
    assert container["envFrom"] == [{"secretRef": {"name": "bucket-keys"}}]
    with pytest.raises(HelmError, match=r"files\.secretName"):
        rendered(DISPATCHER_CHART, files={"url": files["url"]})


def test_single_sign_on_is_off_unless_an_issuer_is_set():
    assert "oidc" not in str(pod_spec(DISPATCHER_CHART))
    oidc = {"issuer": "https://id.invalid/a", "clientId": "d", "groupsClaim": "roles", "scopes": ["x", "y"]}
    pod = pod_spec(DISPATCHER_CHART, oidc=oidc | {"caSecret": "roots"})
    [container] = pod["containers"]
    assert {each for each in container["args"] if "oidc" in each} == {
        *("--oidc-issuer=https://id.invalid/a", "--oidc-client-id=d", "--oidc-groups-claim=roles"),
        *("--oidc-scopes=x,y", "--oidc-ca=/etc/dispatcher/oidc/ca.crt"),
    }
    assert {"name": "oidc", "mountPath": "/etc/dispatcher/oidc", "readOnly": True} in container[
        "volumeMounts"
    ]
    assert {"name": "oidc", "secret": {"secretName": "roots"}} in pod["volumes"]
    with pytest.raises(HelmError, match="needs both"):
        pod_spec(DISPATCHER_CHART, oidc={"issuer": "https://id.invalid"})
