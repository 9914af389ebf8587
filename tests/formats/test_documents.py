import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.formats.parsing.documents import FileError, read_bytes, read_documents
from dispatcher.model.limits import MAX_FILE_BYTES

CLEAN = "name: café\nscript: |\n  one\n  two\n"
VALUE = {"name": "café", "script": "one\ntwo\n"}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


def values(data):
    return [document.value for document in read_documents(data, "f.yaml")]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"---\n# nothing\n---\n{CLEAN}---\n".encode(),
        json.dumps(VALUE, indent="\t").encode("utf-8-sig"),
        json.dumps(VALUE, ensure_ascii=False).encode("utf-16"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert values(data) == [VALUE]


def test_json_values_may_follow_each_other():
    assert values(b'{"a": "x"}\n{"a": "\\ud83d\\ude00"}') == [{"a": "x"}, {"a": "\U0001f600"}]


def test_own_keys_override_merged_ones_and_earlier_merges_override_later():
    (value,) = values(b"a: &a {x: a, y: a}\nb: &b {y: b, z: b}\nc: {x: c, <<: [*a, *b]}")
    assert value["c"] == {"x": "c", "y": "a", "z": "b"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("# only a comment\n---\n", "is empty"),
        ("a: 1\nb: 2\na: 3", "line 3: the key 'a' is repeated"),
        ('{\n\t"a": 1,\n\t"a": 2\n}', "line 3: the key 'a' is repeated"),
        ("a:\n\tb: 1", "line 2: .*indent with spaces"),
        ("```yaml\na: 1\n```", "remove the ``` lines"),
        ("a:\xa01\nb: 2", "no-break space"),
        ('{\n// note\n"a": 1\n}', "remove the comment"),
        ("a: [1, 2", "not valid YAML or JSON"),
        ("a: 1\nb: \0", r"line 2: .*control character '\\x00'"),
        ("a: !!python/object/apply:os.getcwd []", "tag .* is unknown"),
        ("a: {{ value }}", "placeholder"),
        ("a: &a [*a]", "no finished anchor"),
        ("a: {<<: 3}", "merges mappings only"),
        pytest.param(BOMB, "aliases expand", id="alias bomb"),
        pytest.param(f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 100}]", "aliases expand", id="long text bomb"),
        pytest.param("\n".join(BOMB.split("\n")[:6]), "aliases expand", id="small alias bomb"),
        pytest.param(ALIAS_CHAIN, "nesting", id="alias chain"),
        pytest.param("a: " + "[" * 100_000, "nesting is deeper", id="deep YAML"),
        pytest.param("[" * 100_000 + "]" * 100_000, "nesting", id="deep JSON"),
        pytest.param("[" * 101 + "]" * 101, "nesting", id="JSON just too deep"),
    ],
)
def test_a_malformed_file_names_its_cause(text, words):
    with pytest.raises(FileError, match=f"^f.yaml.*{words}"):
        values(text.encode())


def test_another_encoding_is_not_guessed():
    with pytest.raises(FileError, match=r"line 2: .*save it as UTF-8"):
        values("a: b\nname: café\n".encode("cp1252"))


def test_a_file_that_cannot_be_read_says_why(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    for name, words in (("missing", "No such file"), ("", "is a folder"), ("large", "64 MiB")):
        with pytest.raises(FileError, match=words):
            read_bytes(str(tmp_path / name))


TREES = st.recursive(
    st.text(max_size=5) | st.sampled_from(["010", "on", "null", "1:30", "<<"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, database=None)
@given(TREES, st.booleans())
def test_what_the_libraries_write_reads_back(tree, flow):
    value = {"tree": tree, "again": tree}  # PyYAML writes an alias for the second
    assert values(yaml.safe_dump(value, default_flow_style=flow).encode()) == [value]
    assert values(json.dumps(value).encode()) == [value]
