"""Nothing that a release made public has been removed or changed."""

import pytest

from tests.support.released import TODAY, Version


@pytest.fixture(scope="module")
def released(release):
    return release.run("surface")


@pytest.fixture(scope="module")
def current():
    return TODAY.run("surface")


@pytest.mark.parametrize(
    ("part", "example"),
    [
        ("protos", "proto dispatcher.api.v1.Hello.cluster = 1: LABEL_OPTIONAL TYPE_STRING"),
        ("client", "client JobSpec takes queue in place 2"),
        ("commands", "command dispatcher token create --admin takes no value"),
    ],
)
def test_what_was_public_still_is(released, current, part, example):
    assert example in released[part]
    assert sorted(set(released[part]) - set(current[part])) == []


def test_todays_code_never_runs_in_place_of_a_release(tmp_path):
    with pytest.raises(AssertionError, match="dispatcher was imported from"):
        Version(tmp_path).run("surface")
