import json

import pytest

from dispatcher.formats.jobs import job_from_mapping, read_jobs
from dispatcher.formats.parsing.documents import FileError
from dispatcher.model.errors import Invalid
from dispatcher.model.nodes import Effect, NodeFilter, Toleration
from dispatcher.model.resources import GPU, Resources
from dispatcher.model.specs import JobSpec, PodSet
from tests.support.manifests import template


def read(text):
    return read_jobs(text.encode(), "job.yaml")


def test_every_field():
    file = read("""
        name: fit
        queue: lab
        priority: -3
        podSets:
          - name: rank
            count: 6
            min: 2
            priority: 1
            requests: {cpu: 0.25, memory: 2Gi, nvidia.com/gpu: 1}
            image: example/fit:2
            command: [python, fit.py]
            env: {SEED: 7}
            nodeSelector: {zone: b, disk: fast}
            tolerations: [{key: spot, operator: Exists}, {key: team, value: lab, effect: NoExecute}]
        minAvailable: 3
        clusters: [north, south]
        preferClusters: [south]
        sameDomain: rack
        timeLimit: 1h30m
        grace: 5
        preemptible: no
        retries: 2
        requeueAfterLost: 10m
        copies: 4
        namespace: lab
        labels: {project: x}
    """)
    rules = NodeFilter(
        selector=(("disk", "fast"), ("zone", "b")),
        tolerations=(Toleration("spot"), Toleration("team", "lab", Effect.NO_EXECUTE)),
    )
    requests = Resources({"cpu": 250, "memory": 2**31, GPU: 1})
    pods = PodSet("rank", 6, 2, 1, requests, rules, "example/fit:2", ("python", "fit.py"), {"SEED": "7"})
    assert file.warnings == []
    assert file.specs == [
        JobSpec(
            "fit",
            (pods,),
            "lab",
            -3,
            3,
            ("north", "south"),
            ("south",),
            "rack",
            5400,
            5,
            False,
            2,
            600,
            4,
            "lab",
            {"project": "x"},
        )
    ]


def test_a_key_without_a_value_takes_its_default():
    assert read("name: a\nqueue:\ntimeLimit: null\npodSets: [{requests: ~}]").specs == [
        JobSpec("a", (PodSet("main"),))
    ]


@pytest.mark.parametrize(
    "word", ["010", "on", "no", "True", "1:30", "1.10", "2031-01-02", "0x1F", "1e3", "null", "~", ".inf"]
)
def test_text_is_kept_as_typed(word):
    pods = f"{{command: [echo, {word} ], env: {{A: {word} }}}}"
    container = f"{{command: [echo], args: [{word} ]}}"
    templated = f"{{name: t, template: {{spec: {{containers: [{container}]}}}}}}"
    text = f"name: a\nlabels: {{{word} : {word} }}\npodSets: [{pods}, {templated}]"
    (spec,) = read(text).specs
    assert spec.labels == {word: word}
    assert spec.pod_sets[0].env == {"A": word}
    assert [pods.command for pods in spec.pod_sets] == [("echo", word)] * 2


def test_json_numbers_and_booleans_are_kept_as_typed():
    (spec,) = read('{"name": 7, "podSets": [{"command": ["x", 1.10, true]}]}').specs
    assert (spec.name, spec.pod_sets[0].command) == ("7", ("x", "1.10", "true"))


def test_jobs_come_as_documents_or_as_a_list():
    text = "- &a {name: a, podSets: [{count: 010}]}\n- {<<: *a, name: b}\n---\nname: c\npodSets: [{}]"
    assert [(s.name, s.pod_sets[0].count) for s in read(text).specs] == [("a", 10), ("b", 10), ("c", 1)]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("cuont: 2", "cuont: unknown key; did you mean 'count'"),
        ("node_selector:", "node_selector: unknown key; did you mean 'nodeSelector'"),
        ("count: true", "count: must be a whole number"),
        ("count: 1.5", "count: must be a whole number"),
        ("min: 2", "min: must be between 0 and the set's count of 1"),
        ("requests: {memory: 1GB}", "requests.memory: '1GB' is not a quantity; write 1G"),
        ("requests: {nvidia.com/gpu: .nan}", "requests.nvidia.com/gpu: '.nan' is not a quantity"),
        ("requests: {CPU: 1}", "requests.CPU: letter case matters"),
        ("command: sleep 5", "command: must be a list"),
        ("command: [a, [b]]", "command[1]: must be text"),
        ('command: ["a\\0"]', "command[0]: holds '\\x00'"),
        ("env: [A=1]", "env: must be a mapping"),
        (
            "tolerations: [{key: a, operator: exists}]",
            "tolerations[0].operator: 'exists' is unknown; did you mean 'Exists'",
        ),
        ("tolerations: [{value: a}]", "tolerations[0].key: is required"),
        ("template: {spec: {}}", "template.spec.containers: is missing"),
        ('"\\e[2J": 1', "\\x1b[2J: unknown key"),
    ],
)
def test_an_error_names_file_line_field_and_cure(line, words):
    with pytest.raises(FileError) as caught:
        read(f"name: a\npodSets: [{{}}]\n---\nname: b\npodSets:\n  - name: p\n  - name: q\n    {line}\n")
    assert str(caught.value).startswith(f"job.yaml, line 8: podSets[1].{words}")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name: a", "podSets: is required"),
        ("just words", "must be a mapping"),
        ("[]", "is empty"),
        ("- {name: a, podSets: [{}]}\n- {name: b}", r"line 2: \[1\].podSets: is required"),
        ('{"name": "a", "podSets": [{}]}\n{"name": "b",\n"grace": NaN, "podSets": [{}]}', "line 3: grace"),
        ('{"name": "a", "podSets": [{"env": {"A": "\\ud800"}}]}', "env.A: holds"),
        ('{"name": "a", "podSets": [{}], "\\ud800": 1}', "unknown key"),
        ("queues: [{name: a}]", "fleet file.*dispatcher apply"),
        ("clusters: []\njobs: []", "scenario.*dispatcher simulate"),
        ("kind: Job\nspec: {}", "apiVersion: is required"),
        ("- &a {name: a, copies: 60000, podSets: [{}]}\n- *a", "limit of 100,000 jobs"),
    ],
)
def test_a_wrong_file_says_what_is_wrong(text, words):
    with pytest.raises(FileError, match=words):
        read(text)


def test_likely_slips_are_warned_of():
    file = read("name: a\nclusters: [x]\npreferClusters: [y]\npodSets: [{requests: {memory: 100m}}]")
    assert file.specs[0].pod_sets[0].requests == {"memory": 1}
    assert [warning.split(": ")[:2] for warning in file.warnings] == [
        ["job.yaml", "podSets[0].requests.memory"],
        ["job.yaml", "preferClusters[0]"],
    ]


def test_a_template_gives_the_sets_fields():
    pod = template(2, nodeSelector={"a": "1"}, priorityClassName="high")
    env = [
        {"name": "A", "value": "1"},
        {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
    ]
    pod["spec"]["containers"][0] |= {"command": ["run"], "args": ["fast"], "env": env}
    file = read(json.dumps({"name": "a", "podSets": [{"template": pod, "nodeSelector": {"b": "2"}}]}))
    (pods,) = file.specs[0].pod_sets
    assert (pods.requests, pods.image) == ({"cpu": 2000}, "example/work:1")
    assert (pods.command, pods.env) == (("run", "fast"), {"A": "1"})
    assert pods.filter.selector == (("a", "1"), ("b", "2"))
    assert "podSets[0].template.spec.priorityClassName: is ignored" in file.warnings[0]


def test_a_template_replaces_the_short_fields():
    with pytest.raises(Invalid, match=r"podSets\[0\].image: cannot go with `template`"):
        job_from_mapping({"name": "a", "podSets": [{"template": template(), "image": "x"}]})


def test_python_values_are_read_like_a_files():
    pods = {"count": 2, "requests": {"cpu": 0.1}, "command": ("sleep", 5)}
    assert job_from_mapping({"name": "a", "timeLimit": 60, "podSets": [pods]}) == JobSpec(
        "a", (PodSet("main", 2, requests=Resources({"cpu": 100}), command=("sleep", "5")),), time_limit=60
    )
