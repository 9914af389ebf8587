"""Records and pods' statuses, without a cluster."""

import json
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from agent.ending import Ending
from agent.kubernetes.api import labels
from agent.kubernetes.api.resources import JOBS, NAMESPACES
from agent.kubernetes.attempts import endings
from agent.kubernetes.cache.nodes import slim_node
from agent.kubernetes.cache.pods import slim_pod
from agent.kubernetes.records.facts import Facts, Owned, from_json, to_json
from dispatcher.model.resources import MAX_AMOUNT, PODS
from dispatcher.model.states import Outcome, Reason

serials = st.frozensets(st.integers(0, 40))


def pod(status, **spec):
    metadata = {
        "uid": "u",
        "namespace": "n",
        "name": "p",
        "creationTimestamp": "",
        "labels": {labels.ATTEMPT: "a"},
    }
    return slim_pod(
        {"metadata": metadata, "spec": {"containers": [{"name": "main"}], **spec}, "status": status}
    )


def ended(name, code, **more):
    return {"name": name, "state": {"terminated": {"exitCode": code, **more}}}


def test_the_first_format_of_records_is_still_read():
    text = """{"job": "j", "namespaces": ["n"], "podStem": "", "booked": [[0, 1], [3, 3]],
        "launched": [[0, 3]], "released": [[2, 2]], "exits": {"137": [[3, 3]]}, "ran": true,
        "ending": {"outcome": "failed", "reason": "OutOfMemory", "message": "m"},
        "objects": [{"apiVersion": "batch/v1", "kind": "Job", "resource": "jobs", "namespace": "n",
                     "name": "x", "hasPods": true, "completion": ["Done"], "uid": "u", "final": null}]}"""
    assert from_json(json.loads(text)) == Facts(
        job="j",
        namespaces={"n"},
        objects=(Owned(JOBS, "n", "x", True, ("Done",), "u"),),
        booked={0, 1, 3},
        launched={0, 1, 2, 3},
        released={2},
        exits={3: 137},
        ran=True,
        ending=Ending(Outcome.FAILED, Reason.OUT_OF_MEMORY, "m"),
    )


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    serials,
    serials,
    st.dictionaries(st.integers(0, 40), st.integers(-1, 2)),
    st.sampled_from([None, Ending()]),
)
def test_facts_survive_their_record(booked, released, exits, ending):
    objects = (Owned(NAMESPACES, "", "scratch"),)
    facts = Facts("j", frozenset("n"), objects, "stem", booked, booked, released, exits, ending=ending)
    assert from_json(json.loads(json.dumps(to_json(facts)))) == facts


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
    ending = endings.of_pods(Facts(booked={0}, launched={0}), [live])
    assert ending.reason is Reason.POD_FAILED
    assert ending.message.endswith("Traceback KeyError: 'DeadlineExceeded'")


def test_a_pod_in_a_crash_loop_says_how_it_last_ended_and_is_blamed():
    last = ended("main", 3, message="no data")["state"]
    container = {"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last}
    live = pod({"phase": "Running", "containerStatuses": [container]})
    assert (live.exit_code, live.problem) == (None, "it exited with code 3: no data; CrashLoopBackOff")
    assert endings.culprit([pod({"phase": "Running"}), live]) == live


def test_a_command_that_cannot_start_says_why():
    failure = ended("main", 128, reason="StartError", message="no such file")
    assert pod({"phase": "Failed", "containerStatuses": [failure]}).problem == "StartError: no such file"


def test_a_pod_too_large_to_count_fills_its_node():
    container = {"name": "main", "resources": {"requests": {"memory": "4Ei"}}}
    assert pod({"phase": "Running"}, containers=[container]).requests[PODS] == MAX_AMOUNT


def test_a_node_that_the_dispatcher_would_refuse_is_only_unusable():
    metadata = {"name": "odd", "labels": {f"label-{n}": "" for n in range(1001)}}
    node = slim_node({"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    assert (node.name, node.usable, node.labels) == ("odd", False, {})
