"""The suite's two control planes. Each starts when a test first asks for it, and is cleared after each."""

import os
from collections.abc import Iterator

import pytest

from tests.support.control_plane.plane import ControlPlane
from tests.support.control_plane.programs import MissingPrograms, find_programs


@pytest.fixture(scope="session")
def kubernetes_programs() -> dict[str, str]:
    try:
        return find_programs()
    except MissingPrograms as error:
        give_up = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        give_up(str(error))


@pytest.fixture(scope="session")
def _first_plane(kubernetes_programs: dict[str, str]) -> Iterator[ControlPlane]:
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="session")
def _second_plane(kubernetes_programs: dict[str, str]) -> Iterator[ControlPlane]:
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def control_plane(_first_plane: ControlPlane) -> Iterator[ControlPlane]:
    yield _first_plane
    _first_plane.reset()


@pytest.fixture
def other_control_plane(_second_plane: ControlPlane) -> Iterator[ControlPlane]:
    yield _second_plane
    _second_plane.reset()
