import pytest

from tests.support.file_fleet import FileFleet


@pytest.fixture
async def fleet(tmp_path):
    async with FileFleet(tmp_path) as fleet:
        yield fleet
