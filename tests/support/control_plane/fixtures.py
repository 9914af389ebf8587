"""The suite's two control planes. Each starts when a test first asks for it.

`control_plane` and `other_control_plane` are cleared after each test. A wider fixture that takes
`first_plane` or `second_plane` must `reset` it.
"""

from collections.abc import Iterator

import pytest

from tests.support.control_plane.plane import ControlPlane
from tests.support.control_plane.programs import MissingPrograms, find_programs
from tests.support.missing import give_up


@pytest.fixture(scope="session")
def kubernetes_programs() -> dict[str, str]:
    try:
        return find_programs()
    except MissingPrograms as error:
        give_up(str(error))


@pytest.fixture(scope="session")
def first_plane(kubernetes_programs: dict[str, str]) -> Iterator[ControlPlane]:
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="session")
def second_plane(kubernetes_programs: dict[str, str]) -> Iterator[ControlPlane]:
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def control_plane(first_plane: ControlPlane) -> Iterator[ControlPlane]:
    yield first_plane
    first_plane.reset()


@pytest.fixture
def other_control_plane(second_plane: ControlPlane) -> Iterator[ControlPlane]:
    yield second_plane
    second_plane.reset()
