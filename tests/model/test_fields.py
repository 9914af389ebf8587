"""No form of a job or a queue drops a field. Examples are made from the model, so they cover new fields."""

import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, make_dataclass, replace
from enum import StrEnum
from itertools import count

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from pydantic import TypeAdapter

from dispatcher.api.fleet import fleet_from_proto, fleet_to_proto
from dispatcher.api.messages import MessageMap
from dispatcher.api.specs import spec_from_proto, spec_to_proto
from dispatcher.client.arguments import check_type
from dispatcher.formats import scenario_writing
from dispatcher.formats.fleet import FLEET_KEYS
from dispatcher.formats.job_schema import JOB_KEYS
from dispatcher.formats.parsing.documents import read_documents
from dispatcher.formats.schema import entry_of, file_type, validated
from dispatcher.model.errors import Invalid
from dispatcher.model.fields import Seconds, container_of, from_columns, is_enum, record_fields
from dispatcher.model.fleet import ClusterSpec, Fleet, QueueSpec, Settings
from dispatcher.model.jobs import Pod
from dispatcher.model.nodes import NodeFilter
from dispatcher.model.notation import flow, record_entry
from dispatcher.model.notifications import Channel
from dispatcher.model.resources import Amounts, Capability, Resources
from dispatcher.model.specs import JobSpec, PodSet, Terms
from dispatcher.store.schema.codecs import to_json
from dispatcher.store.schema.documents import document_for


def example(annotation, numbers=None, default=None):
    """A value with every field off its default. No two numbers or texts in it are equal, so a swap shows."""
    numbers = numbers or count(1_000)
    number = next(numbers)
    plain = {
        str: f"text-{number}",
        int: number,
        float: number + 0.5,
        Seconds: number + 0.25,
        bool: not default,
        Amounts: {"cpu": number},
        Capability: {"cpu": number},
        Resources: Resources({"cpu": number}),
        tuple[tuple[str, str], ...]: (("key", f"text-{number}"),),
    }
    container, item = container_of(annotation)
    if annotation in plain:
        return plain[annotation]
    if container is Mapping:
        return {f"key-{number}": example(item, numbers)}
    if container:
        return container([example(item, numbers), example(item, numbers)])
    if is_enum(annotation):
        return next(member for member in annotation if member != default)
    return annotation(**{f.name: example(f.type, numbers, f.default) for f in record_fields(annotation)})


def sent(message):
    return type(message).FromString(message.SerializeToString())


def read_back(entry, schema):
    [document] = read_documents(flow(entry).encode(), "example")
    return validated(TypeAdapter(schema), document.value)


def stored_and_loaded(value):
    document = document_for(type(value))
    return document.load(json.loads(to_json(document.dump(value))))


@pytest.mark.parametrize("record", [JobSpec, Terms, Pod, QueueSpec, ClusterSpec, Settings])
def test_the_database_keeps_every_field(record):
    assert stored_and_loaded(example(record)) == example(record)


def test_the_api_carries_every_field_that_a_client_may_set():
    spec, fleet = example(JobSpec), example(Fleet)
    check_type("", spec, JobSpec)
    check_type("", fleet, Fleet)
    # The server works out the needs, and these two fields of a filter.
    sets = tuple(replace(pods, filter=replace(pods.filter, volumes=(), devices=())) for pods in spec.pod_sets)
    assert spec_from_proto(sent(spec_to_proto(spec))) == replace(spec, needs=frozenset(), pod_sets=sets)
    assert fleet_from_proto(sent(fleet_to_proto(fleet))) == replace(fleet, nodes={})


def test_a_job_file_gives_every_field_but_those_that_come_from_elsewhere():
    spec, pods = example(JobSpec), replace(example(PodSet), filter=NodeFilter(), template="")
    elsewhere = {"working_directory": "", "manifests": (), "priority_class": "", "needs": frozenset()}
    spec = replace(spec, matrix=None)  # A file has a form of its own for it, which the sweeps' tests cover.
    spec = replace(spec, pod_sets=(pods,), manifest_rules=0, interactive=False, origin=None, **elsewhere)
    assert JobSpec(**read_back(record_entry(spec), entry_of(JOB_KEYS))) == spec


def test_a_fleet_file_gives_every_field():
    channel = replace(example(Channel), owner="", masked_url="")  # The server sets these.
    fleet = replace(example(Fleet), nodes={}, lists=frozenset(), channels=(channel,))
    read = read_back(record_entry(fleet), entry_of(FLEET_KEYS))
    clusters = tuple(ClusterSpec(**cluster) for cluster in read.pop("clusters"))
    assert Fleet(clusters=clusters, **read) == fleet


def test_a_field_that_the_terms_declare_too_reaches_them():
    spec = replace(example(JobSpec), manifests=("{}",))
    terms = spec.terms()
    pairs = [(spec, terms), (spec, terms.gang), *zip(spec.pod_sets, terms.gang.sets, strict=True)]
    for given, scheduled in pairs:
        names = {f.name for f in fields(given)} & {f.name for f in fields(scheduled)}
        assert names
        assert {name: getattr(scheduled, name) for name in names} == {n: getattr(given, n) for n in names}


def test_an_exported_job_has_the_same_terms_but_for_retries():
    pods = replace(example(PodSet), filter=NodeFilter(), template="", image="", command=(), min=1)
    terms = replace(example(JobSpec), pod_sets=(pods,), manifests=(), needs=frozenset()).terms()
    spec = JobSpec(**read_back({"name": "j", **scenario_writing.terms_entry(terms)}, entry_of(JOB_KEYS)))
    assert spec.terms() == replace(terms, retries=0)


class Size(StrEnum):
    SMALL = "small"
    LARGE = "large"


@dataclass(frozen=True)
class Limit:
    most: Amounts = field(default_factory=dict)
    for_up_to: Seconds | None = None


@dataclass(frozen=True)
class EveryType:
    text: str = ""
    whole: int = 0
    maybe: int | None = None
    number: float = 1
    flag: bool = True
    size: Size = Size.SMALL
    names: tuple[str, ...] = ()
    tags: frozenset[str] = frozenset()
    limit: Limit | None = None
    limits: tuple[Limit, ...] = ()
    by_name: Mapping[str, Limit] = field(default_factory=dict)


EVERY_TYPE = """
syntax = "proto3";
import "google/protobuf/duration.proto";
enum Size { SIZE_UNSPECIFIED = 0; SIZE_SMALL = 1; SIZE_LARGE = 2; }
message Limit { map<string, int64> most = 1; google.protobuf.Duration for_up_to = 2; }
message EveryType {
  string text = 1; int32 whole = 2; optional int32 maybe = 3; optional double number = 4;
  optional bool flag = 5; Size size = 6; repeated string names = 7; repeated string tags = 8;
  Limit limit = 9; repeated Limit limits = 10; map<string, Limit> by_name = 11;
}
"""


@pytest.fixture(scope="module")
def message(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proto")
    (folder / "every_type.proto").write_text(EVERY_TYPE)
    protoc = [
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        "-I.",
        "--descriptor_set_out=set",
        "every_type.proto",
    ]
    subprocess.run(protoc, cwd=folder, check=True)
    [file] = descriptor_pb2.FileDescriptorSet.FromString((folder / "set").read_bytes()).file
    descriptor_pool.Default().Add(file)
    return message_factory.GetMessageClass(descriptor_pool.Default().FindMessageTypeByName("EveryType"))


@pytest.mark.parametrize(
    "value", [example(EveryType), EveryType(), EveryType(maybe=0, number=0, limit=Limit())]
)
def test_a_field_of_any_supported_type_needs_only_its_declaration(message, value):
    check_type("", value, EveryType)
    messages = MessageMap(EveryType, message)
    assert messages.from_proto(sent(messages.to_proto(value))) == value
    assert read_back(record_entry(value), file_type(EveryType)) == value
    assert stored_and_loaded(value) == value


def test_an_error_names_the_path_of_a_nested_field(message):
    with pytest.raises(Invalid, match=r"^byName\.a\.forUpTo: "):
        MessageMap(EveryType, message).from_proto(message(by_name={"a": {"for_up_to": {"nanos": 10**9}}}))
    with pytest.raises(Invalid, match=r"^byName\.a\.forUpTo: "):
        read_back({"byName": {"a": {"forUpTo": "soon"}}}, file_type(EveryType))
    with pytest.raises(Invalid, match=r"^byName\.a\.forUpTo: "):
        check_type("", EveryType(by_name={"a": Limit(for_up_to="soon")}), EveryType)


def test_a_later_field_at_its_default_is_not_stored():
    assert document_for(EveryType).dump(EveryType()) == {}


@pytest.mark.parametrize(
    ("added", "problem"),
    [(("extra", int, 0), "in both the model and the .proto file"), (("whole", int, 1), "make it `optional`")],
)
def test_a_message_that_would_lose_a_value_is_refused_at_import(message, added, problem):
    with pytest.raises(TypeError, match=problem):
        MessageMap(make_dataclass("Changed", [added], bases=(EveryType,), frozen=True), message)


def test_columns_are_matched_to_fields_by_name():
    built = from_columns(Limit, for_up_to=[1, 2], most=[{"a": 1}, {}])
    assert list(built) == [Limit({"a": 1}, 1), Limit({}, 2)]
