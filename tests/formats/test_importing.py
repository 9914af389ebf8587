"""What `import` makes of Kueue's and Volcano's objects, and that the result shares as they did."""

import json
import math
import random

import pytest
import yaml
from click.testing import CliRunner

from dispatcher.cli.root import root
from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.fleet_writing import fleet_document
from dispatcher.formats.importing.convert import imported_fleet
from dispatcher.formats.parsing.documents import read_documents
from dispatcher.model.errors import Refusal
from dispatcher.model.fleet import FlavorQuota, QueueSpec
from dispatcher.scheduling.quota.charges import key_of
from dispatcher.scheduling.quota.queue_tree import QueueTree
from tests.support.scenarios import GPU, Played, cluster, job, nodes, pods


def kueue(kind, name, namespace=None, version="v1beta2", **spec):
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": f"kueue.x-k8s.io/{version}", "kind": kind, "metadata": metadata, "spec": spec}


def group(resource=GPU, **flavors):
    """Each flavor has a nominal quota, or that and a borrowing limit."""

    def entry(quota):
        keys = ("nominalQuota", "borrowingLimit")
        return {
            "name": resource,
            **dict(zip(keys, quota if isinstance(quota, tuple) else [quota], strict=False)),
        }

    listed = [{"name": name, "resources": [entry(quota)]} for name, quota in flavors.items()]
    return {"coveredResources": [resource], "flavors": listed}


def cluster_queue(name, *groups, **spec):
    return kueue("ClusterQueue", name, **{"namespaceSelector": {}, "resourceGroups": list(groups), **spec})


def volcano(name, annotations=None, **spec):
    metadata = {"name": name, "annotations": annotations}
    return {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "Queue",
        "metadata": metadata,
        "spec": spec,
    }


def priority_class(name, value, **more):
    top = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}}
    return {**top, "value": value, **more}


FLAVORS = [kueue("ResourceFlavor", name, nodeLabels={"model": name}) for name in ("new", "old")]
ANY = kueue("ResourceFlavor", "any")
NODES = [cluster("c", *(nodes(name, 4, {"model": name}, gpu=4, cpu=32) for name in ("new", "old")))]


def imported(*objects, **options):
    fleet, notes = imported_fleet(read_documents(json.dumps(objects).encode(), "in.yaml"), **options)
    QueueTree([], {}, 1).check(list(fleet.queues))
    return fleet, {queue.name: queue for queue in fleet.queues}, "\n".join(notes)


def running(objects, jobs):
    """How many of each sweep's jobs of one GPU run in the end, on 16 new GPUs and 16 old ones."""
    document = fleet_document(imported(*objects)[0])
    played = Played(NODES, jobs, document["queues"], flavors=document.get("flavors", []), until=500)
    return {each["name"]: played.running(each["name"] + "-") for each in jobs}


def flood(queue, flavor=None, submit=0):
    flavors = [flavor] if flavor else []
    name = f"{queue}_{flavor}" if flavor else queue
    return job(name, pods(gpu=1, cpu=1), queue=queue, copies=20, flavors=flavors, submit=submit)


def test_a_cohort_lends_up_to_each_limit_and_a_queue_without_one_stays_within_its_quota():
    objects = [
        *FLAVORS,
        cluster_queue("a", group(new=(4, 2), old=2), cohortName="all"),
        cluster_queue("b", group(new=8, old=6), cohort="all", version="v1beta1"),
        cluster_queue("alone", group(new=3)),
    ]
    jobs = [flood("a", "new"), flood("a", "old"), flood("alone")]
    assert running(objects, jobs) == {"a_new": 6, "a_old": 8, "alone": 3}


def test_nominal_quota_is_reclaimed_on_its_own_flavor():
    objects = [
        *FLAVORS,
        cluster_queue("a", group(new=13, old=0), cohortName="all"),
        cluster_queue("b", group(new=3, old=16), cohortName="all"),
    ]
    jobs = [flood("a", "old"), flood("b", "new"), flood("a", "new", 100), flood("b", "old", 100)]
    assert running(objects, jobs) == {"a_old": 0, "b_new": 3, "a_new": 13, "b_old": 16}


def test_nominal_quota_is_reclaimed_in_a_cohort_that_is_smaller_than_the_fleet():
    objects = [
        ANY,
        *(cluster_queue(name, group(any=n), cohortName="all") for name, n in (("a", 9), ("b", 3))),
    ]
    assert running(objects, [flood("b")]) == {"b": 12}
    assert running(objects, [flood("b"), flood("a", submit=100)]) == {"a": 9, "b": 3}


@pytest.mark.parametrize("seed", range(20))
def test_in_any_tree_of_cohorts_a_queue_can_hold_what_kueue_would_admit(seed):
    rng = random.Random(seed)
    parents = {f"c{n}": rng.choice([None, *(f"c{m}" for m in range(n))]) for n in range(4)}
    parents |= {f"q{n}": rng.choice([None, "c0", "c1", "c2", "c3"]) for n in range(6)}
    quotas = {
        name: {
            flavor: (rng.randrange(9), rng.choice([None, 0, 3]) if parent else None)
            for flavor in rng.sample(["new", "old"], rng.randrange(name.startswith("q"), 3))
        }
        for name, parent in parents.items()
    }

    def subtree(name, flavor):
        below = (subtree(child, flavor) for child in parents if parents[child] == name)
        return quotas[name].get(flavor, [0])[0] + sum(below)

    def admitted(name, flavor):
        limit = quotas[name].get(flavor, [0, None])[1]
        most = subtree(name, flavor) + (math.inf if limit is None else limit)
        return min(most, admitted(parents[name], flavor)) if parents[name] else subtree(name, flavor)

    objects = [
        cluster_queue(name, group(**quotas[name]), cohortName=parent)
        if name.startswith("q")
        else kueue("Cohort", name, parentName=parent, resourceGroups=[group(**quotas[name])])
        for name, parent in parents.items()
    ]
    tree = QueueTree(imported(*FLAVORS, *objects)[0].queues, {}, 1)
    for name in (name for name in parents if name.startswith("q")):
        left = tree[name].capability_left(when_empty=True)
        for flavor in ("new", "old"):
            expected = admitted(name, flavor) if flavor in quotas[name] else 0
            assert min(left[key_of(GPU, flavor)], left[GPU]) == expected
            assert tree[name].guarantee[key_of(GPU, flavor)] == quotas[name].get(flavor, [0])[0]


def test_a_flavor_without_labels_becomes_totals_so_that_it_counts_on_gpu_nodes_too():
    gpus = cluster_queue("gpus", group("cpu", any=64), group(new=8))
    fleet, queues, _ = imported(ANY, *FLAVORS, gpus, cluster_queue("cpus", group("cpu", any="500m")))
    assert [flavor.name for flavor in fleet.flavors] == ["new", "old"]
    assert queues["gpus"].capability == dict(queues["gpus"].guarantee) == {"cpu": 64_000, GPU: 8}
    assert queues["gpus"].flavors["old"] == FlavorQuota(capability={GPU: 0})
    assert (queues["cpus"].capability, queues["cpus"].flavors) == ({"cpu": 500, GPU: 0}, {})


def test_flavors_are_ordered_so_that_each_gets_nodes_and_twins_are_merged():
    labels = {"a-spot": {"spot": "true"}, "b": {"model": "x"}, "c": {"model": "x", "spot": "true"}}
    flavors = [kueue("ResourceFlavor", name, nodeLabels=each) for name, each in labels.items()]
    twin = kueue("ResourceFlavor", "twin", nodeLabels=labels["b"], tolerations=[{"operator": "Exists"}])
    fleet, queues, notes = imported(*flavors, twin, cluster_queue("q", group(b=1, twin=2)))
    assert [(each.name, len(each.tolerations)) for each in fleet.flavors] == [
        ("c", 0),
        ("b", 1),
        ("a-spot", 0),
    ]
    assert queues["q"].flavors["b"].capability == {GPU: 3} and "c" not in queues["q"].flavors
    assert (
        "twin: has the same nodeLabels as b" in notes and "a-spot: a node that also has the labels" in notes
    )


def test_local_queues_become_aliases_in_the_namespaces_that_the_selector_lets_in():
    queue = cluster_queue("q", group(any=1), namespaceSelector={"matchLabels": {"team": "ml"}})
    spaces = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"team": name}}}
        for name in ("ml", "ads")
    ]
    local = [kueue("LocalQueue", "gpu", name, clusterQueue="q") for name in ("ml", "ads", "other")]
    _, queues, notes = imported(ANY, queue, *spaces, *local, kueue("LocalQueue", "lost", clusterQueue="x"))
    assert (queues["q"].namespaces, queues["q"].aliases) == (("ml", "other"), ("ml/gpu", "other/gpu"))
    for text in ("ads/gpu: is skipped", "other/gpu: its namespace is let in", "default/lost: is skipped"):
        assert text in notes


def test_names_that_clash_or_are_too_long_are_changed():
    long = "x" * 100
    queues = [
        cluster_queue(name, cohortName=cohort) for name, cohort in (("a", "default"), ("b", "b"), (long, "b"))
    ]
    _, by_name, notes = imported(*queues, volcano("a"), kueue("LocalQueue", "a", "ml", clusterQueue="a"))
    assert (by_name["a-kueue"].parent, by_name["a-kueue"].aliases) == ("default-cohort", ("ml/a",))
    assert by_name["b"].parent == "b-cohort" and len(by_name) == 6 and f"{long}: is named xxx" in notes


def test_volcano_s_deserved_is_a_guarantee_and_its_tree_is_kept():
    objects = [
        volcano("root"),
        volcano("org", parent="root", capability={GPU: 12, "cpu": 0}, deserved={GPU: 20}),
        volcano("a", parent="org", deserved={GPU: 9}, guarantee={"resource": {GPU: 2, "cpu": 1}}),
        volcano("b", parent="org", deserved={GPU: 3}, weight=5),
    ]
    _, queues, _ = imported(*objects)
    assert (dict(queues["org"].guarantee), queues["org"].capability) == ({GPU: 12}, {GPU: 12})
    assert dict(queues["a"].guarantee) == {GPU: 9, "cpu": 1000}
    assert running(objects, [flood("b"), flood("a", submit=100)]) == {"a": 9, "b": 3}


def test_the_hierarchy_in_volcano_s_annotations_becomes_parents():
    paths = {"ep": ("root/eng/prod", "1/2/8"), "ed": ("eng/dev", "2/2"), "s": ("root/sci", "1/0")}
    keys = ("volcano.sh/hierarchy", "volcano.sh/hierarchy-weights")
    fleet, _, _ = imported(
        *(volcano(name, dict(zip(keys, each, strict=True))) for name, each in paths.items())
    )
    assert fleet.queues == (
        QueueSpec("eng", "", 2),
        QueueSpec("ed", "eng", 2),
        QueueSpec("ep", "eng", 8),
        QueueSpec("s"),
    )


def test_priority_classes():
    workload = {**kueue("WorkloadPriorityClass", "high"), "value": 10}
    classes = [
        priority_class("high", 5),
        priority_class("low", -1),
        priority_class("system-node-critical", 2),
    ]
    fleet, _, notes = imported(*classes, workload)
    assert fleet.priority_classes == {"high": 10, "low": -1}
    assert "high: has the priority 10" in notes and "system-node-critical" in notes


def test_queues_of_several_clusters_are_added_up_only_on_request():
    objects = [ANY, ANY, *(cluster_queue("q", group(any=n)) for n in (2, 3))]
    objects += [
        volcano("v", deserved={GPU: 1}, capability={GPU: 2, "cpu": 1}),
        volcano("v", capability={GPU: 4}),
    ]
    with pytest.raises(Refusal, match=r"ClusterQueue q differs in in\.yaml; .* --sum"):
        imported(*objects)
    _, queues, _ = imported(*objects, add_up=True)
    assert (queues["q"].capability, queues["v"].capability) == ({GPU: 5}, {GPU: 6})


@pytest.mark.parametrize(
    ("entry", "note"),
    [
        (cluster_queue("q", queueingStrategy="StrictFIFO"), "StrictFIFO is dropped"),
        (cluster_queue("q", admissionChecks=["x"]), "admissionChecks is dropped"),
        (cluster_queue("q", stopPolicy="Hold"), "stopPolicy Hold becomes `maxRunning: 0`"),
        (cluster_queue("q", cohortName="c"), "reclaimWithinCohort is Never"),
        (cluster_queue("q", fairSharing={"weight": "0"}), "weight of 0 becomes 1e-06"),
        (cluster_queue("q", group(lost="7Ei")), "lost: is not in the input"),
        (cluster_queue("q", cohortname="c"), "spec.cohortname is not a field"),
        (kueue("ResourceFlavor", "f", nodeTaints=[{"key": "a"}]), "nodeTaints is dropped"),
        (kueue("AdmissionCheck", "check"), "AdmissionCheck check: is skipped"),
        (volcano("v", reclaimable=False), "reclaimable: false is dropped"),
        (volcano("v", priority=3), "priority is dropped"),
        (volcano("v", parent="lost"), "lost: is a parent that is not in the input"),
        (priority_class("p", 1, preemptionPolicy="Never"), "preemptionPolicy: Never is dropped"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_carry_over_is_listed(entry, note):
    assert note in imported(ANY, entry)[2]


@pytest.mark.parametrize(
    ("objects", "error"),
    [
        ([cluster_queue("q", group(any="lots"))], r"line 1: \[0\]\.spec\.resourceGroups.*not a quantity"),
        ([cluster_queue("q", group(any=None))], "nominalQuota: is required"),
        ([kueue("Cohort", "a", parentName="b"), kueue("Cohort", "b", parentName="a")], "form a circle"),
        ([volcano("a", parent="a")], "form a circle"),
        ([kueue("clusterqueue", "q")], "did you mean 'ClusterQueue'"),
        ([{"queues": []}], "is not a Kubernetes object"),
        ([kueue("Workload", "w")], "the input has none .* of the kind 'Workload'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(objects, error):
    with pytest.raises(Refusal, match=error):
        imported(*objects)


def test_the_command_reads_what_kubectl_prints_in_any_order(tmp_path):
    queue = cluster_queue("q", group(new=2), cohortName="all", fairSharing={"weight": "750m"})
    queue["metadata"]["managedFields"] = [{"fieldsV1": {"f:status": {'k:{"type":"Active"}': {".": {}}}}}]
    queue["status"] = {"pendingWorkloads": 3}
    texts = [
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": items, "metadata": {}})
        for items in ([queue, kueue("LocalQueue", "gpu", "ml", clusterQueue="q")], FLAVORS, [])
    ]
    files = [tmp_path / "queues.yaml", tmp_path / "none.yaml"]
    files[0].write_text(texts[0].replace("\n", "\r\n"), "utf-16")
    files[1].write_text(texts[2])
    first, second, as_json = (
        CliRunner().invoke(root, ["import", *map(str, arguments)], texts[1])
        for arguments in ([*files, "-"], ["-", *files], ["-", *files, "-o", "json"])
    )
    assert first.exit_code == 0 and first.stdout == second.stdout
    assert all(f"# {line}\n" in first.stdout for line in first.stderr.splitlines()) and first.stderr
    fleet = read_fleet(first.stdout_bytes, "fleet")
    assert fleet == read_fleet(as_json.stdout_bytes, "fleet")
    assert [(q.name, q.weight, q.aliases) for q in fleet.queues] == [("all", 1, ()), ("q", 0.75, ("ml/gpu",))]
