import json

import pytest

from dispatcher.formats.jobs import read_jobs
from dispatcher.formats.manifests.plan import plan
from dispatcher.formats.parsing.documents import FileError
from dispatcher.model.errors import Invalid
from tests.support.manifests import batch_job, prepared, read, spark_application, spec_of

OFF_HEAP = {"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "1073741824"}


@pytest.mark.parametrize(
    ("role", "spec", "driver", "executor"),
    [
        ({}, {}, 1408, 1408),
        ({"memory": "512m"}, {}, 896, 896),
        ({"memory": 512}, {}, 896, 896),
        ({"memory": "8G"}, {}, 9011, 9011),
        ({"memory": "8g"}, {"type": "Python"}, 11468, 11468),
        ({"memory": "8g"}, {"type": "Python", "memoryOverheadFactor": "0.25"}, 10240, 10240),
        ({"memory": "8g", "memoryOverhead": "100"}, {"memoryOverheadFactor": "0.25"}, 8292, 8292),
        ({"memory": "8g"}, {"sparkConf": {"spark.executor.memoryOverheadFactor": "1"}}, 9011, 16384),
        (
            {},
            {"sparkConf": {"spark.driver.memory": "2gb", "spark.executor.memoryOverhead": "1g"}},
            2432,
            2048,
        ),
        ({"memory": "1g"}, {"sparkConf": {"spark.driver.memory": "9g"}}, 1408, 1408),
        ({}, {"sparkConf": OFF_HEAP}, 1408, 2432),
        ({}, {"sparkConf": {"spark.executor.pyspark.memory": "1g"}}, 1408, 1408),
        ({}, {"type": "Python", "sparkConf": {"spark.executor.pyspark.memory": "1g"}}, 1433, 2457),
    ],
)
def test_memory_includes_sparks_overhead(role, spec, driver, executor):
    sets = spec_of(spark_application(role, role, **spec)).pod_sets
    assert [pods.requests["memory"] / 2**20 for pods in sets] == [driver, executor]


def test_a_pod_is_read_from_its_template_its_fields_and_the_settings():
    executor = {
        "cores": 4,
        "coreRequest": "1500m",
        "gpu": {"name": "nvidia.com/gpu", "quantity": 2},
        "sidecars": [{"name": "logs", "resources": {"limits": {"cpu": 1}}}],
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "volumeMounts": [{"name": "data"}],
        "template": {"spec": {"nodeSelector": {"disk": "ssd"}}},
    }
    conf = {
        "spark.driver.cores": "2",
        "spark.driver.resource.fpga.amount": "1",
        "spark.driver.resource.fpga.vendor": "example.com",
        "spark.executor.instances": "3",
    }
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in ("data", "unused")]
    spec = prepared(
        spec_of(spark_application({}, executor, sparkConf=conf, volumes=volumes, nodeSelector={"a": "b"}))
    )
    driver, executors = spec.pod_sets
    assert (driver.requests["cpu"], driver.requests["example.com/fpga"]) == (2000, 1)
    assert (executors.count, executors.requests["cpu"], executors.requests["nvidia.com/gpu"]) == (3, 2500, 2)
    assert dict(executors.filter.selector) == {"a": "b", "disk": "ssd"} and executors.filter.tolerations
    assert [need for need in spec.needs if "Claim" in need] == ["PersistentVolumeClaim default/data"]


@pytest.mark.parametrize(
    ("dynamic", "minimum", "whole", "warns"),
    [
        ({"enabled": True, "minExecutors": 2, "maxExecutors": 9}, 2, 9, False),
        ({"enabled": True, "initialExecutors": 4}, 1, 4, True),
        ({"enabled": False, "maxExecutors": 9}, 3, 3, False),
    ],
)
def test_dynamic_allocation_is_an_elastic_gang(dynamic, minimum, whole, warns):
    file = read(spark_application(executor={"instances": 3}, dynamicAllocation=dynamic))
    gang = file.specs[0].gang()
    assert (gang.minimum, gang.whole, bool(file.warnings)) == ((1, minimum), (1, whole), warns)


def test_nothing_is_left_that_would_take_the_pods_elsewhere():
    driver = {"priorityClassName": "high", "labels": {"kueue.x-k8s.io/queue-name": "default", "app": "x"}}
    conf = {
        "spark.kubernetes.scheduler.name": "other",
        "spark.kubernetes.namespace": "other",
        "spark.kubernetes.executor.podTemplateFile": "other",
        "spark.sql.shuffle.partitions": "8",
    }
    file = read(spark_application(driver, {"schedulerName": "other"}, sparkConf=conf, batchScheduler="other"))
    spec = prepared(file.specs[0], {"high": 7})
    (planned,) = plan(spec).objects
    assert (spec.priority, len(file.warnings)) == (7, 5)
    assert not any(word in json.dumps(planned.body) for word in ("other", "high", "kueue"))
    assert planned.body["spec"]["sparkConf"] == {"spark.sql.shuffle.partitions": "8"}
    assert planned.templates == {
        role: planned.body["spec"][role]["template"] for role in ("driver", "executor")
    }


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("spark.kubernetes.executor.volumes.hostPath.root.options.path", "access to the host"),
        ("spark.kubernetes.authenticate.driver.serviceAccountName", "the service account"),
    ],
)
def test_settings_cannot_pass_the_queues_limits(key, words):
    with pytest.raises(Invalid, match=words):
        prepared(spec_of(spark_application(sparkConf={key: "x"})))


@pytest.mark.parametrize(
    ("state", "succeeded"),
    [
        ("COMPLETED", True),
        ("FAILED", False),
        ("FAILING", None),
        ("SUBMISSION_FAILED", None),
        ("RUNNING", None),
    ],
)
def test_endings(state, succeeded):
    ending = plan(prepared(spec_of(spark_application()))).ending(
        [{"status": {"applicationState": {"state": state}}}]
    )
    assert (ending and ending.succeeded) is succeeded


def test_unquoted_settings_stay_text():
    text = """
        apiVersion: sparkoperator.k8s.io/v1beta2
        kind: SparkApplication
        metadata: {name: etl}
        spec:
          sparkVersion: 3.10
          sparkConf: {spark.executor.instances: 2}
          driver: {coreRequest: 0.5, memory: 512}
    """
    spec = plan(prepared(read_jobs(text.encode(), "f").specs[0])).objects[0].body["spec"]
    assert (spec["sparkVersion"], spec["sparkConf"]) == ("3.10", {"spark.executor.instances": "2"})
    assert (spec["driver"]["coreRequest"], spec["driver"]["memory"]) == ("0.5", "512")


def test_beside_a_job_it_is_a_job_of_its_own():
    assert [sum(spec.gang().whole) for spec in read(batch_job(), spark_application()).specs] == [1, 2]


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (spark_application({"memory": "4Gi"}), "spec.driver.memory: '4Gi' is not a size that Spark reads"),
        (spark_application(mode="client"), "spec.mode: .*use `cluster`"),
        (spark_application(sparkVersion="2.4.5"), "spec.sparkVersion"),
        (spark_application(sparkConf={"spark.executor.resource.gpu.amount": "1"}), "gpu.vendor"),
        (spark_application(dynamicAllocation={"enabled": True, "maxExecutors": 0}), "maxExecutors: is below"),
    ],
)
def test_refusals(document, words):
    with pytest.raises(FileError, match=words):
        read(document)
