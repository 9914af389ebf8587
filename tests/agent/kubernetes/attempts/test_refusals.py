"""What a cluster will not start, and why a pod is stuck."""

import asyncio
import logging
import socket

from agent.kubernetes.attempts import disruptions
from dispatcher.model.states import Outcome, Reason
from tests.support import operators
from tests.support.control_plane import ApiError
from tests.support.control_plane.kubelet import MISSING_IMAGE
from tests.support.kubernetes_agent import batch, job_file, until
from tests.support.manifests import EXAMPLES, manifest, template, wrapper_v2


async def refusal(cluster, *documents, **options):
    job = await cluster.start(*documents, **options)
    report = await job.gone()
    assert report.outcome is Outcome.REFUSED
    assert not any(job.objects(kind) for kind in ("Job", "Service", "ConfigMap", "Secret"))
    return report.reason, report.message


async def until_pods_are_refused(cluster, words):
    def refused():
        try:
            body = manifest("v1", "Pod", template(5)["spec"])
            cluster.api.request("POST", f"{cluster.api.path('Pod', cluster.namespace)}?dryRun=All", body)
        except ApiError as error:
            return words in str(error)

    await until(refused)


async def test_an_object_that_is_refused_halfway_leaves_none_of_the_others(cluster):
    others = manifest("v1", "ConfigMap"), manifest("v1", "Service", {"clusterIP": "None"}), batch("fine")
    reason, message = await refusal(cluster, wrapper_v2(*others, batch("bad", backoffLimit=-1)))
    assert reason is Reason.INVALID and "Job bad" in message and "spec.backoffLimit" in message
    assert cluster.requests("patch", "pods") == []


async def test_a_name_in_use_is_left_alone(cluster):
    theirs = cluster.create(manifest("v1", "ConfigMap", name="taken"))
    reason, message = await refusal(cluster, batch(), manifest("v1", "ConfigMap", name="taken"))
    assert reason is Reason.UNSUITABLE and "the name of ConfigMap taken is in use" in message
    assert cluster.get("ConfigMap", "taken") == theirs


async def test_a_kind_that_is_missing_or_forbidden_is_unsuitable(cluster):
    missing, forbidden = await asyncio.gather(
        refusal(cluster, wrapper_v2(batch("one"), manifest("example.org/v1", "Widget"))),
        refusal(cluster, wrapper_v2(batch("two"), manifest("v1", "ServiceAccount"))),
    )
    assert missing == (Reason.UNSUITABLE, "the cluster does not serve Widget of example.org/v1")
    assert forbidden[0] is Reason.UNSUITABLE and "cannot create" in forbidden[1]


async def test_a_refused_secret_is_not_quoted(cluster, caplog):
    caplog.set_level(logging.DEBUG)
    secret = manifest("v1", "Secret") | {"stringData": {"password": "hunter2"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}
    quoting = {"expression": "false", "messageExpression": "'weak: ' + string(object.data.password)"}
    version, name = "admissionregistration.k8s.io/v1", cluster.namespace
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [quoting]}
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}}}
    binding = {"policyName": name, "validationActions": ["Deny"], "matchResources": here}
    cluster.plane.create(manifest(version, "ValidatingAdmissionPolicy", policy, name=name))
    cluster.plane.create(manifest(version, "ValidatingAdmissionPolicyBinding", binding, name=name))

    def quoted():
        try:
            cluster.api.request("POST", f"{cluster.api.path('Secret', cluster.namespace)}?dryRun=All", secret)
        except ApiError as error:
            return "weak: aHVudGVyMg" in str(error)

    await until(quoted)
    reason, message = await refusal(cluster, batch(), secret)
    assert reason is Reason.UNSUITABLE and "Secret work: denied request" in message
    everything = message + caplog.text + str(cluster.records())
    assert "hunter2" not in everything and "aHVudGVyMg" not in everything


async def test_a_request_that_admission_grows_takes_only_spare_room(cluster):
    limits = [{"type": "Container", "defaultRequest": {"memory": "6Gi"}}]  # a node has 16Gi
    cluster.create(manifest("v1", "LimitRange", {"limits": limits}))
    reason, message = await refusal(cluster, job_file(3), nodes=("node-0",))
    assert reason is Reason.UNSUITABLE and "asks for memory 6Gi more than was booked" in message

    pods = {"requests": {"memory": "12Gi"}}
    role = {"template": {"spec": {"containers": [{"name": "main", "image": "work", "resources": pods}]}}}
    unmade = manifest("kubeflow.org/v1", "TFJob", {"tfReplicaSpecs": {"Worker": role}})
    await cluster.start(unmade, nodes=("node-0",))  # no operator makes its pod, but its room is promised
    assert (await refusal(cluster, batch()))[0] is Reason.UNSUITABLE
    assert cluster.requests("patch", "pods") == []

    job = await cluster.start(batch(parallelism=2), nodes=("node-1",))
    await job.running()
    assert cluster.view.nodes["node-1"].used == {"memory": 12 * 2**30}
    await cluster.close()
    await cluster.open()
    await job.run()
    assert cluster.view.nodes["node-1"].used == {"memory": 12 * 2**30}


async def test_a_quota_refuses_our_pods_for_now_and_is_passed_on_from_controllers(cluster):
    cluster.create(manifest("v1", "ResourceQuota", {"hard": {"requests.cpu": "500m"}}))
    await until_pods_are_refused(cluster, "exceeded quota")
    reason, message = await refusal(cluster, job_file(2))
    assert reason is Reason.TEMPORARY and "exceeded quota" in message

    pods = template(metadata={"labels": {"app": "web"}})
    deployment = manifest(
        "apps/v1", "Deployment", {"selector": {"matchLabels": {"app": "web"}}, "template": pods}
    )
    jobs = [
        await cluster.start(each) for each in (batch(), deployment, EXAMPLES["jobset.x-k8s.io", "JobSet"])
    ]
    (owner,) = await jobs[2].until(lambda: jobs[2].objects("jobset.x-k8s.io/v1alpha2/JobSet"))
    cluster.create(operators.stages(owner)[0][0])
    for job, maker in zip(jobs, ("Job work: ", "Deployment work: ", "Job work-w-0: "), strict=True):
        await job.stuck("exceeded quota")
        assert job.report.message.startswith(maker) and not job.report.running


async def test_a_webhook_that_is_down_is_temporary_and_is_passed_on(cluster):
    with socket.socket() as closed:  # bound, so that nobody else listens there
        closed.bind(("127.0.0.1", 0))
        hook = {
            "name": "down.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{closed.getsockname()[1]}/"},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        body = manifest("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
        cluster.plane.create(body | {"webhooks": [hook]})
        await until_pods_are_refused(cluster, "failed calling webhook")
        job = await cluster.start(batch())
        reason, message = await refusal(cluster, job_file())
        assert reason is Reason.TEMPORARY and "down.example.com" in message
        await job.stuck('failed calling webhook "down.example.com"')


async def test_a_pod_says_why_it_is_stuck(cluster, monkeypatch):
    monkeypatch.setattr(disruptions, "OBJECTION_SECONDS", 0)
    pulling = await cluster.start(job_file(pods={"image": MISSING_IMAGE}))
    claim = [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]
    unschedulable = await cluster.start(batch(pod={"volumes": claim}))
    await pulling.stuck(f'ImagePullBackOff: Back-off pulling image "{MISSING_IMAGE}"')
    assert "ImagePullBackOff" in pulling.report.pods[0].message and not pulling.report.running
    await unschedulable.stuck('persistentvolumeclaim "missing" not found')  # another node would be no better


async def test_a_gang_whose_node_is_taken_starts_nothing(cluster):
    cluster.other_pod("other", "node-1", "7500m")
    await until(lambda: cluster.used_cpus("node-1"))
    taken, gone = await asyncio.gather(
        refusal(cluster, batch(parallelism=2)),
        refusal(cluster, job_file(2), nodes=("node-0", "no-such-node")),
    )
    assert taken[0] is Reason.DISPLACED and "lacks cpu 0.5" in taken[1]
    assert gone[0] is Reason.DISPLACED and "no-such-node" in gone[1]
    assert cluster.requests("patch", "pods") == []


async def test_a_pod_that_loses_its_node_after_it_was_pinned_is_displaced(cluster):
    job = await cluster.start(batch(pod={"schedulingGates": [{"name": "example.com/wait"}]}))
    await job.stuck("the scheduling gate example.com/wait holds it")
    cluster.other_pod("other", "node-0", 8)
    report = await job.gone()
    assert (report.outcome, report.reason) == (Outcome.REFUSED, Reason.DISPLACED)


async def test_a_default_limit_below_a_request_is_raised_or_else_another_cluster_is_tried(cluster):
    limits = [{"type": "Container", "default": {"cpu": "500m"}, "max": {"cpu": 6}}]
    cluster.create(manifest("v1", "LimitRange", {"limits": limits}))
    await until_pods_are_refused(cluster, "must be less than or equal to cpu limit")
    job = await cluster.start(job_file())
    await job.running()
    assert job.pod(0)["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "1"}

    wrong = template(2)
    wrong["spec"]["containers"][0]["resources"]["limits"] = {"cpu": 1}
    refusals = await asyncio.gather(
        refusal(cluster, job_file(pods={"requests": {"cpu": 7}})),
        refusal(cluster, batch()),
        refusal(cluster, manifest("v1", "Pod", wrong["spec"])),
    )
    assert [reason for reason, _ in refusals] == [Reason.UNSUITABLE, Reason.UNSUITABLE, Reason.INVALID]
