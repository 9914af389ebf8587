import json

import pytest

from dispatcher.formats.jobs import read_jobs
from dispatcher.formats.parsing.documents import FileError
from dispatcher.formats.submission import prepare
from dispatcher.formats.sweeps import spec_of_copy
from dispatcher.model.fleet import QueueSpec, Settings
from dispatcher.model.pipelines import Dependency, DependencyWhen

HEAD = "name: train\npodSets: [{command: [fit], env: {lr: '9', KEEP: x}}]\n"
POD = """
apiVersion: v1
kind: Pod
metadata: {name: p, annotations: {multicluster-dispatcher/%s}}
spec: {containers: [{name: c, image: i}]}
"""


def read(text):
    [spec] = read_jobs(text.encode(), "job.yaml").specs
    return spec


def test_a_matrix_keeps_its_values_as_typed_and_the_last_key_changes_fastest():
    spec = read(HEAD + "matrix: {lr: [0.10, 1e-3], aug: [on, 010], seed: 7}")
    assert spec.job_names() == ["train-0", "train-1", "train-2", "train-3"]
    assert spec_of_copy(spec, 1).pod_sets[0].env == {"lr": "0.10", "aug": "010", "seed": "7", "KEEP": "x"}
    assert list(spec.matrix.values_of(2).values()) == ["1e-3", "on", "7"]


def test_a_list_gives_each_copy_its_own_variables():
    spec = read(HEAD + "matrix: [{lr: 1.0, size: small}, {size: large}]")
    assert [spec_of_copy(spec, copy).pod_sets[0].env["lr"] for copy in range(spec.job_count)] == ["1.0", "9"]


def test_a_templates_containers_get_the_values_as_plain_text():
    container = "{name: c, image: i, env: [{name: lr, value: '9'}, {name: OUT, value: $(lr)}]}"
    spec = read(
        f"name: t\nmatrix: {{lr: [$(HOME)]}}\npodSets:\n- template: {{spec: {{containers: [{container}]}}}}"
    )
    [written] = json.loads(spec_of_copy(spec, 0).pod_sets[0].template)["spec"]["containers"]
    assert written["env"] == [{"name": "lr", "value": "$$(HOME)"}, {"name": "OUT", "value": "$(lr)"}]


def test_after_is_read_from_a_list_a_single_name_and_an_annotation():
    both = (Dependency("prepare"), Dependency("warm-up", DependencyWhen.ENDED))
    assert read(HEAD + "after: [prepare, {job: warm-up, when: ended}]").after == both
    assert read(HEAD + "after: [prepare, warm-up:ended]").after == both
    assert read(HEAD + "after: prepare").after == both[:1]
    assert read(POD % 'after: "prepare, warm-up:ended"').after == both


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (
            HEAD + "matrix:" + "".join(f"\n  k{n}: [0, 1]" for n in range(40)),
            "makes 1,099,511,627,776 jobs",
        ),
        (HEAD + "matrix: {lr: []}", "'lr' has no values"),
        (HEAD + "matrix: {}", "must have either"),
        (HEAD + "matrix: {lr: [[1, 2]]}", "matrix.lr: must be text"),
        (HEAD + "matrix: [0.1, 0.2]", r"matrix.*\[0\]: must be a mapping"),
        (HEAD + "matrix: {a b: [1]}", "not a valid name"),
        (HEAD + "matrix: {lr: [1]}\ncopies: 2", "cannot go with `matrix`"),
        (HEAD + "maxRunning: 2", "add `copies` or `matrix`"),
        (HEAD + "copies: 2\nmaxRunning: 0", "must be between 1"),
        (HEAD + "after: [{job: a, when: finished}]", r"after\[0\].when: 'finished' is unknown"),
        (HEAD + "after: ['']", "is empty"),
        (POD % "matrix: x", "matrix.*must be a mapping"),
        (POD % "matrix: '{lr: [1'", "must be YAML in quotes"),
        (POD % "matrix: {lr: [1]}", "must be (text|YAML)"),
        (POD % "max-running: 2", "add `copies` or `matrix`"),
    ],
)
def test_mistakes_are_named(text, problem):
    with pytest.raises(FileError, match=problem):
        read(text)


@pytest.mark.parametrize(
    ("annotation", "needs"), [("after: a", True), ("flavors: f", True), ("retries: '1'", False)]
)
def test_an_annotation_that_older_agents_refuse_keeps_the_job_from_them(annotation, needs):
    spec = prepare(read(POD % annotation), {"default": QueueSpec("default")}, Settings())
    assert ("agent feature manifest-rules-1" in spec.needs) == needs
