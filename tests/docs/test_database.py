"""The database's reference describes every table, and its queries give what it shows."""

import re
import sqlite3

import pytest

from dispatcher.model.decisions import DecisionKind
from dispatcher.store.schema.tables import metadata
from tests.support.manual import read
from tests.support.service import Service, job

PAGE = read("docs/reference/database.md")


@pytest.fixture
async def service(tmp_path):
    service = Service(tmp_path / "home")
    await service.start()
    yield service
    await service.stop()


def test_every_table_column_and_kind_is_described():
    described = {
        table: set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", section, re.MULTILINE))))
        for table, section in re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", PAGE, re.MULTILINE | re.DOTALL)
    }
    assert described == {name: set(table.columns.keys()) for name, table in metadata.tables.items()}
    assert [kind for kind in DecisionKind if f"`{kind}`" not in PAGE] == []


@pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 38), reason="the examples use ->>")
async def test_the_examples_give_what_the_page_shows(service):
    east, _ = await service.attach("east", cpus=2), await service.attach("west", cpus=1)
    await service.admin.submit(job("train", cpus=2, labels={"project": "x"}))
    await service.admin.submit(job("urgent", cpus=2, priority=10))
    await east.told("stop")
    examples = re.findall(r"```sql\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) == PAGE.count("```sql") > 0
    for query, shown in examples:
        rows = ["|".join("" if value is None else str(value) for value in row) for row in service.sql(query)]
        assert rows == shown.splitlines()
