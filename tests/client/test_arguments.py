"""Arguments in each form that the client takes, and of the wrong types."""

import pytest

from dispatcher.client import Fleet, Invalid, JobSpec, PodSet, QueueSpec, Resources, Scope

PODS = (PodSet("main", command=("true",)),)


def spec(**pods):
    return JobSpec("j", (PodSet("main", **pods),))


@pytest.mark.parametrize(
    ("call", "field"),
    [
        (lambda c: c.submit(spec(command="echo hi")), "jobs[0].podSets[0].command"),
        (lambda c: c.submit(spec(command=("sleep", 1))), "jobs[0].podSets[0].command[1]"),
        (lambda c: c.submit(spec(requests=Resources({"cpu": 0.5}))), "jobs[0].podSets[0].requests.cpu"),
        (lambda c: c.submit(JobSpec("j", PODS, clusters="east")), "jobs[0].clusters"),
        (lambda c: c.submit(JobSpec("j", PODS, time_limit="1h")), "jobs[0].timeLimit"),
        (lambda c: c.submit(JobSpec("j", PODS[0])), "jobs[0].podSets"),
        (lambda c: c.submit(5), "jobs[0]"),
        (lambda c: c.submit(JobSpec("j", PODS), key=5), "key"),
        (lambda c: c.submit(JobSpec("j", PODS), priority="high"), "priority"),
        (lambda c: c.jobs(labels={"a": 1}), "labels.a"),
        (lambda c: c.jobs(state=1), "state"),
        (lambda c: c.jobs(limit="5"), "limit"),
        (lambda c: c.cancel(labels="a=b"), "labels"),
        (lambda c: c.cancel(7), "job"),
        (lambda c: c.wait("j", timeout="1m"), "timeout"),
        (lambda c: c.set_priority("j"), "priority"),
        (lambda c: c.cordon(["east"]), "cluster"),
        (lambda c: c.drain("east", deadline="1m"), "deadline"),
        (lambda c: c.audit(since="1h"), "since"),
        (lambda c: c.create_token("t", Scope(queues="team")), "scope.queues"),
        (lambda c: c.apply(Fleet(queues=(QueueSpec("q", namespaces="ml"),))), "queues[0].namespaces"),
        (lambda c: c.apply({"queues": [{"name": "q", "wieght": 2}]}), "queues[0].wieght"),
    ],
)
def test_a_wrong_argument_is_invalid_and_named(client, call, field):
    with pytest.raises(Invalid) as caught:
        call(client)
    assert caught.value.field == field


def test_a_priority_follows_the_jobs_or_is_named(service, client):
    client.submit(service.job("low", cpu=99, labels={"a": "b"}))
    assert client.set_priority("low", 3)[0].priority == 3
    assert client.set_priority("low", priority=0)[0].priority == 0
    assert client.set_priority(-1, labels={"a": "b"})[0].priority == -1


def test_a_fleet_may_be_a_mapping(client):
    assert client.apply({"queues": [{"name": "mapped", "guarantee": {"cpu": "500m"}}]}).queues == ["mapped"]
    assert {q.spec.name: q.spec.guarantee for q in client.queues()}["mapped"] == {"cpu": 500}
    volcano = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "mapped"}}
    [warning] = client.apply({**volcano, "spec": {"priority": 5}}).warnings
    assert "priority" in warning
    client.delete_queue("mapped")
