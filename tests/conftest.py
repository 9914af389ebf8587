from pathlib import Path

import pytest

pytest_plugins = ["tests.support.control_plane.fixtures", "tests.support.postgres"]

_SHARE_CONTROL_PLANES = {"kubernetes", "deploy"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share servers go to one worker, so that those are started once."""
    for item in items:
        folder = item.path.parent
        group = (
            "kubernetes"
            if folder.name in _SHARE_CONTROL_PLANES
            else folder.relative_to(Path(__file__).parent)
        )
        item.add_marker(pytest.mark.xdist_group(str(group)))
