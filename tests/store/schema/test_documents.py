import hashlib
import json
from dataclasses import replace
from pathlib import Path

import pytest

from dispatcher.model.nodes import Toleration
from dispatcher.model.specs import JobSpec
from dispatcher.store.queries.submission_keys import content_digest
from dispatcher.store.schema import documents
from dispatcher.store.schema.codecs import Document, to_json
from dispatcher.store.schema.documents import JOB_SPEC
from tests.support import stored

RECORDS = {name: record for name, record in vars(documents).items() if isinstance(record, Document)}
EXAMPLES = {
    "JOB_SPEC": stored.FULL_SPEC,
    "TERMS": stored.FULL_SPEC.terms(),
    "POD": stored.FULL_POD,
    "TAINT": stored.FULL_NODE.taints[0],
    "QUEUE_SPEC": stored.FULL_QUEUE,
    "CLUSTER_SPEC": stored.FULL_CLUSTER.spec,
    "SETTINGS": stored.FULL_SETTINGS,
}
RELEASED = json.loads(Path(__file__).with_name("released_documents.json").read_text("utf-8"))


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_value_survives_json(name):
    record = RECORDS[name]
    assert record.load(json.loads(to_json(record.dump(EXAMPLES[name])))) == EXAMPLES[name]


@pytest.mark.parametrize("name", RELEASED)
def test_what_the_first_release_wrote_is_written_again_byte_for_byte(name):
    """Digests depend on this, so it must hold whatever fields are added to the model."""
    record = RECORDS[name]
    assert to_json(record.dump(record.load(RELEASED[name]))) == to_json(RELEASED[name])


def test_a_field_that_was_added_later_takes_its_default():
    older = {name: value for name, value in RELEASED["JOB_SPEC"].items() if name != "grace"}
    assert documents.JOB_SPEC.load(older).grace == 30


def test_what_is_empty_is_left_out_and_does_not_come_back_as_a_default():
    document = documents.QUEUE_SPEC.dump(stored.FULL_QUEUE)
    assert "serviceAccounts" not in document
    assert documents.QUEUE_SPEC.load(document).service_accounts == ()
    assert documents.document_for(Toleration).dump(Toleration(value="")) == {
        "value": ""
    }  # None is another thing


def test_the_digest_follows_content_but_not_its_spelling_or_the_folder():
    spec = stored.spec_of("a", labels={"x": "1", "y": "2"}, time_limit=60)
    alike = replace(spec, labels={"y": "2", "x": "1"}, time_limit=60.0, working_directory="/elsewhere")
    assert content_digest([spec]) == content_digest([alike])
    assert content_digest([spec]) != content_digest([replace(spec, priority=1)])
    assert content_digest([spec]) != content_digest([spec, spec])


def test_a_large_submission_has_the_digest_of_one_json_array():
    specs = [JobSpec(f"job-{index}", ()) for index in range(1_001)]
    text = to_json(list(map(JOB_SPEC.dump, specs)))
    assert content_digest(specs) == hashlib.sha256(text.encode()).hexdigest()
