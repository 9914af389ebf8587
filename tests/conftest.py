import compileall
import gc
import signal
from pathlib import Path

import pytest

pytest_plugins = [
    "tests.support.control_plane.fixtures",
    "tests.support.lab.fixtures",
    "tests.support.postgres",
]
collect_ignore = ["kubelet"]  # those tests run inside a rig; see `make test-kubelet`

gc.set_threshold(50_000)  # as in the product, since the default spends much time in collections
# A shell starts background jobs with SIGINT ignored, which the tests of Ctrl-C would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

_TESTS = Path(__file__).parent
_CONTROL_PLANES = {"first_plane", "second_plane"}


def pytest_sessionstart(session):
    """Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile these."""
    if not hasattr(session.config, "workerinput"):
        for folder in ("dispatcher", "agent", "migrations"):
            compileall.compile_dir(_TESTS.parent / folder, quiet=2)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests of slow rigs, and sends tests that share servers to one worker, to start those once."""
    for item in items:
        if _CONTROL_PLANES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.kubernetes)
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)
        if "provider" in item.fixturenames:
            item.add_marker(pytest.mark.sign_on)
        if "release" in item.fixturenames:
            item.add_marker(pytest.mark.upgrade)
        if "lab_hosts" in item.fixturenames:
            item.add_marker(pytest.mark.lab)
        item.add_marker(pytest.mark.xdist_group(_group(item)))


def _group(item):
    """A control plane is shared across folders, and a top folder's fixtures with its sub-folders."""
    if _CONTROL_PLANES.intersection(item.fixturenames):
        return "control-planes"
    folder = item.path.parent.relative_to(_TESTS)
    if folder.parts and (_TESTS / folder.parts[0] / "conftest.py").exists():
        return folder.parts[0]
    return str(folder)
