"""What is hidden from a job that is shown, and how a job names secrets and channels."""

import pytest

from dispatcher.formats.fleet import fleet_from_mapping
from dispatcher.formats.jobs import job_from_mapping
from dispatcher.formats.redaction import redacted
from dispatcher.model.errors import Invalid
from dispatcher.model.notifications import Notify, NotifyWhen
from tests.support.manifests import (
    batch_job,
    manifest,
    prepared,
    ray_job,
    spark_application,
    spec_of,
    train_job,
    training_runtime,
    wrapper_v2,
)

ENV = [{"name": "TOKEN", "value": "private"}]


def pod(**container):
    return {"spec": {"containers": [{"name": "main", "image": "image", "command": ["true"], **container}]}}


def job(**fields):
    return job_from_mapping({"name": "job", "podSets": [{"command": ["true"]}], **fields})


SPECS = {
    "env": lambda: job(podSets=[{"command": ["true"], "env": {"TOKEN": "private"}}]),
    "template": lambda: job(podSets=[{"template": pod(env=ENV)}]),
    "wrapped": lambda: spec_of(wrapper_v2(batch_job(pod(env=ENV)))),
    "trainer": lambda: spec_of(train_job(trainer={"env": ENV}), training_runtime()),
    "spark": lambda: spec_of(
        spark_application(
            driver={"env": ENV, "envVars": {"A": "private"}}, sparkConf={"spark.executorEnv.B": "private"}
        )
    ),
    "ray": lambda: spec_of(ray_job(runtimeEnvYAML="env_vars: {TOKEN: private}")),
    "config map": lambda: spec_of(
        batch_job(pod(envFrom=[{"configMapRef": {"name": "settings"}}])),
        manifest("v1", "ConfigMap", name="settings") | {"data": {"TOKEN": "private"}},
    ),
}


@pytest.mark.parametrize("make", SPECS.values(), ids=SPECS)
def test_values_of_variables_are_hidden_and_cannot_be_submitted(make):
    spec = prepared(make())
    assert "private" in repr(redacted(spec, show_env=True))
    prepared(redacted(spec, show_env=True))
    assert "private" not in repr(redacted(spec))
    assert redacted(spec).gang() == spec.gang()
    with pytest.raises(Invalid, match="stands for a value that was hidden"):
        prepared(redacted(spec))


def test_a_manifests_secret_is_hidden_from_its_submitter_too_and_cannot_be_submitted():
    spec = prepared(spec_of(batch_job(), manifest("v1", "Secret") | {"stringData": {"key": "private"}}))
    with pytest.raises(Invalid, match="stands for a value that was hidden"):
        prepared(redacted(spec, show_env=True))


def test_a_job_cannot_mount_the_secret_of_another():
    source = {"secretRef": {"name": "multicluster-dispatcher-secrets-0123", "optional": True}}
    with pytest.raises(Invalid, match="names the Secret of another job"):
        prepared(spec_of(batch_job(pod(envFrom=[source]))))


def test_files_and_annotations_name_secrets_and_channels_alike():
    notes = {"multicluster-dispatcher/secrets": "A, B", "multicluster-dispatcher/notify": "team:failed, ops"}
    for spec in (
        spec_of(batch_job(metadata={"annotations": notes})),
        job(secrets=["A", "B"], notify=[{"channel": "team", "when": "failed"}, {"channel": "ops"}]),
        job(secrets=["A", "B"], notify=["team:Failed", "ops"]),
    ):
        assert (spec.secrets, spec.notify) == (("A", "B"), (Notify("team", NotifyWhen.FAILED), Notify("ops")))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"secrets": ["A", "A"]}, "is repeated"),
        ({"secrets": ["A"], "podSets": [{"env": {"A": "x"}}]}, "is in `env` too"),
        ({"secrets": ["a-b"]}, "named as its variable"),
        ({"notify": ["team:done"]}, "WHEN is one of"),
        ({"notify": [{"channel": "team", "url": "json://host"}]}, "unknown key"),
    ],
)
def test_a_mistake_in_them_is_named(fields, message):
    with pytest.raises(Invalid, match=message):
        job(**fields)


@pytest.mark.parametrize(
    "url", ["mailtos://bot:hunter2@host", "mailtos://host?user=bot&pass=hunter2", "hunter2"]
)
def test_a_channel_holds_no_password(url):
    with pytest.raises(Invalid, match=r"channels\[0\].url") as caught:
        fleet_from_mapping({"channels": [{"name": "mail", "url": url}]}, print)
    assert "hunter2" not in str(caught.value)
