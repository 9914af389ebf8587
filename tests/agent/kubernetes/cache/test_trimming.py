"""What the agent reads from a pod's or a node's status, without a cluster."""

from dataclasses import replace

from agent.kubernetes.api import labels
from agent.kubernetes.attempts import endings
from agent.kubernetes.cache.nodes import trim_node
from agent.kubernetes.cache.pods import trim_pod
from agent.kubernetes.records.attempt_record import AttemptRecord
from dispatcher.model.resources import MAX_AMOUNT, PODS
from dispatcher.model.states import Reason


def pod(status, **spec):
    metadata = {
        "uid": "u",
        "namespace": "n",
        "name": "p",
        "creationTimestamp": "",
        "labels": {labels.ATTEMPT: "a"},
    }
    return trim_pod(
        {"metadata": metadata, "spec": {"containers": [{"name": "main"}], **spec}, "status": status}
    )


def ended(name, code, **more):
    return {"name": name, "state": {"terminated": {"exitCode": code, **more}}}


def test_a_sidecar_that_is_killed_at_the_end_is_not_the_cause():
    status = {
        "phase": "Failed",
        "initContainerStatuses": [ended("proxy", 137)],
        "containerStatuses": [ended("main", 2)],
    }
    live = pod(status, initContainers=[{"name": "proxy", "restartPolicy": "Always"}])
    assert (live.exit_code, live.problem) == (2, "it exited with code 2")


def test_a_failed_pod_keeps_the_end_of_its_termination_message():
    failure = ended(
        "main", 1, reason="Error", message="Traceback\n" * 400 + "  KeyError: 'DeadlineExceeded'\n"
    )
    live = replace(pod({"phase": "Failed", "containerStatuses": [failure]}), serial=0)
    assert live.problem.startswith("it exited with code 1: ...") and len(live.problem) < 500
    ending = endings.of_pods(AttemptRecord(booked={0}, launched={0}), [live])
    assert ending.reason is Reason.POD_FAILED
    assert ending.message.endswith("Traceback KeyError: 'DeadlineExceeded'")


def test_a_pod_in_a_crash_loop_says_how_it_last_ended_and_is_blamed():
    last = ended("main", 3, message="no data")["state"]
    container = {"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last}
    live = pod({"phase": "Running", "containerStatuses": [container]})
    assert (live.exit_code, live.problem) == (None, "it exited with code 3: no data; CrashLoopBackOff")
    assert endings.pod_to_blame([pod({"phase": "Running"}), live]) == live


def test_a_command_that_cannot_start_says_why():
    failure = ended("main", 128, reason="StartError", message="no such file")
    assert pod({"phase": "Failed", "containerStatuses": [failure]}).problem == "StartError: no such file"


def test_a_pod_too_large_to_count_fills_its_node():
    container = {"name": "main", "resources": {"requests": {"memory": "4Ei"}}}
    assert pod({"phase": "Running"}, containers=[container]).requests[PODS] == MAX_AMOUNT


def test_a_node_that_the_dispatcher_would_refuse_is_only_unusable():
    metadata = {"name": "odd", "labels": {f"label-{n}": "" for n in range(1001)}}
    node = trim_node({"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    assert (node.name, node.usable, node.labels) == ("odd", False, {})
