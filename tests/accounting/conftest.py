from contextlib import closing

import pytest

from tests.support.past import Past


@pytest.fixture
def past(url, tmp_path):
    with closing(Past(url, tmp_path / "home")) as past:
        yield past
