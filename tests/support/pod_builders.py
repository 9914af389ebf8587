"""Stand-ins for the operators that build pods from more than a template.

They follow the source of Kubeflow's Trainer 2.3, LeaderWorkerSet 0.9, and the Spark operator 2.5 with Spark's
own feature steps, as far as the tests' objects go. They share nothing with the dispatcher's reading of them.
"""

import copy

TRAIN_JOB, RUNTIME, CLUSTER_RUNTIME = (
    f"trainer.kubeflow.org/v1alpha1/{name}"
    for name in ("TrainJob", "TrainingRuntime", "ClusterTrainingRuntime")
)
LEADER_WORKER_SET = "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet"
SPARK_APPLICATION = "sparkoperator.k8s.io/v1beta2/SparkApplication"
KINDS = (TRAIN_JOB, RUNTIME, CLUSTER_RUNTIME, LEADER_WORKER_SET, SPARK_APPLICATION)

_LWS = "leaderworkerset.sigs.k8s.io/"


def trainer_jobs(api, train_job):
    """The Jobs of the JobSet that the Trainer makes from the runtime that the cluster has under that name."""
    ref, trainer = train_job["spec"]["runtimeRef"], train_job["spec"].get("trainer", {})
    if ref.get("kind") == "TrainingRuntime":
        runtime = api.get(RUNTIME, ref["name"], train_job["metadata"]["namespace"])["spec"]
    else:
        runtime = api.get(CLUSTER_RUNTIME, ref["name"])["spec"]
    jobs = []
    for each in runtime["template"]["spec"]["replicatedJobs"]:
        spec, count = each["template"]["spec"], 1
        step = each["template"]["metadata"]["labels"].get("trainer.kubeflow.org/trainjob-ancestor-step")
        if step == "trainer":
            count = trainer.get("numNodes", runtime["mlPolicy"]["numNodes"])
            (node,) = (c for c in spec["template"]["spec"]["containers"] if c["name"] == "node")
            for key, amounts in trainer.get("resourcesPerNode", {}).items():
                node.setdefault("resources", {}).setdefault(key, {}).update(amounts)
        spec.update(parallelism=count, completions=count, completionMode="Indexed")
        spec["template"]["spec"].setdefault("restartPolicy", "OnFailure")
        metadata = _owned_by(train_job, f"{train_job['metadata']['name']}-{each['name']}-0")
        jobs.append({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    return jobs


def leaders(owner):
    """One StatefulSet makes the leaders of all groups."""
    group = owner["spec"]["leaderWorkerTemplate"]
    selector = {f"{_LWS}name": owner["metadata"]["name"], f"{_LWS}worker-index": "0"}
    template = group.get("leaderTemplate") or group["workerTemplate"]
    return _stateful_set(owner, template, selector, replicas=owner["spec"]["replicas"])


def workers(owner, leader):
    """Each leader pod owns a StatefulSet of its workers."""
    group = owner["spec"]["leaderWorkerTemplate"]
    index = leader["metadata"]["name"].rpartition("-")[2]
    selector = {f"{_LWS}name": owner["metadata"]["name"], f"{_LWS}group-index": index}
    leader = {"apiVersion": "v1", "kind": "Pod", **leader}
    return _stateful_set(
        leader, group["workerTemplate"], selector, replicas=group["size"] - 1, ordinals={"start": 1}
    )


def spark_pod(application, role, number=""):
    """A pod as Spark builds it from the template, after the webhook. Memory must be given in `m`."""
    spec, own = application["spec"], application["spec"][role]
    pod = copy.deepcopy(
        own.get("template") or {"spec": {"containers": [{"name": f"spark-kubernetes-{role}"}]}}
    )
    heap = int(own.get("memory", "1024m").removesuffix("m"))
    memory = f"{heap + max(384, int(heap * (0.4 if spec['type'] == 'Python' else 0.1)))}Mi"
    resources = {"requests": {"cpu": own.get("cores", 1), "memory": memory}, "limits": {"memory": memory}}
    pod["spec"]["containers"][0].update(image=spec["image"], resources=resources)
    pod["spec"]["containers"] += own.get("sidecars", [])
    pod["spec"]["restartPolicy"] = "Never"
    for key in ("priorityClassName", "schedulerName", "terminationGracePeriodSeconds", "affinity"):
        if key in own:
            pod["spec"][key] = own[key]
    if "batchScheduler" in spec:
        pod["spec"]["schedulerName"] = spec["batchScheduler"]
    metadata = pod.get("metadata", {}) | _owned_by(
        application, f"{application['metadata']['name']}-{role}{number}"
    )
    marks = (metadata.get("labels", {}), application["metadata"]["labels"], own.get("labels", {}))
    metadata["labels"] = {"spark-role": role} | {key: value for each in marks for key, value in each.items()}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}


def pytorch_worker(owner, index):
    """The training operator makes a pod for each index that lacks one."""
    pod = copy.deepcopy(owner["spec"]["pytorchReplicaSpecs"]["Worker"]["template"])
    pod["metadata"] |= _owned_by(owner, f"{owner['metadata']['name']}-worker-{index}")
    pod["metadata"]["labels"]["training.kubeflow.org/replica-index"] = str(index)
    return {"apiVersion": "v1", "kind": "Pod", **pod}


def _stateful_set(owner, template, selector, **spec):
    template = copy.deepcopy(template)
    template["metadata"]["labels"] = template["metadata"].get("labels", {}) | selector
    spec |= {"podManagementPolicy": "Parallel", "selector": {"matchLabels": selector}, "template": template}
    metadata = _owned_by(owner, owner["metadata"]["name"])
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec}


def _owned_by(owner, name):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"name": name, "ownerReferences": [reference | {"controller": True, "blockOwnerDeletion": True}]}
