"""The server's key, and its file."""

import pytest

from dispatcher.model.errors import Invalid
from dispatcher.server.auth.keys import ServerKey, keep_key, read_key


def test_the_file_is_private_and_never_overwritten(tmp_path):
    path = tmp_path / "key"
    key = keep_key(path, ServerKey())
    assert path.stat().st_mode & 0o777 == 0o600
    assert keep_key(path, ServerKey()) == key
    assert list(tmp_path.iterdir()) == [path]


def test_each_key_and_purpose_derives_its_own_bytes():
    one, other = ServerKey(), ServerKey()
    assert len({one.derive("a"), one.derive("a"), one.derive("b"), other.derive("a")}) == 3


def test_what_an_editor_adds_leaves_the_key_the_same(tmp_path):
    key = ServerKey()
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbf" + key.material + b"\r\n")
    assert read_key(tmp_path / "key") == key


def test_a_short_key_is_refused(tmp_path):
    (tmp_path / "key").write_text("hunter2\n")
    with pytest.raises(Invalid, match="is not a key"):
        read_key(tmp_path / "key")
