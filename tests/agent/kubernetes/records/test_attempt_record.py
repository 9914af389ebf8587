"""An attempt's record as JSON, without a cluster."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from agent.ending import Ending
from agent.kubernetes.api.resources import JOBS, NAMESPACES
from agent.kubernetes.records.attempt_record import AttemptRecord, OwnedObject, from_json, to_json
from dispatcher.model.states import Outcome, Reason

serials = st.frozensets(st.integers(0, 40))


def test_the_first_format_of_records_is_still_read():
    text = """{"job": "j", "namespaces": ["n"], "podStem": "", "booked": [[0, 1], [3, 3]],
        "launched": [[0, 3]], "released": [[2, 2]], "exits": {"137": [[3, 3]]}, "ran": true,
        "ending": {"outcome": "failed", "reason": "OutOfMemory", "message": "m"},
        "objects": [{"apiVersion": "batch/v1", "kind": "Job", "resource": "jobs", "namespace": "n",
                     "name": "x", "hasPods": true, "completion": ["Done"], "uid": "u", "final": null}]}"""
    assert from_json(json.loads(text)) == AttemptRecord(
        job="j",
        namespaces={"n"},
        objects=(OwnedObject(JOBS, "n", "x", True, ("Done",), "u"),),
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
def test_a_record_is_read_as_it_was_written(booked, released, exits, ending):
    objects = (OwnedObject(NAMESPACES, "", "scratch"),)
    record = AttemptRecord(
        "j", frozenset("n"), objects, "stem", booked, booked, released, exits, ending=ending
    )
    assert from_json(json.loads(json.dumps(to_json(record)))) == record
