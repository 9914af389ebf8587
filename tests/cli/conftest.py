import json

import pytest
from click.testing import CliRunner

from dispatcher.cli.root import root
from tests.support.live import LiveService, cluster

FLEET = {
    "clusters": [cluster("east", cpu=2), cluster("west", cpu=1.5, cost=2)],
    "queues": [
        {"name": "research", "weight": 3},
        {"name": "vision", "parent": "research"},
        {"name": "speech"},
    ],
}


class Commands:
    """Runs commands inside the test's process, which saves starting Python for each."""

    def __init__(self, service):
        self._runner = CliRunner(env={**service.environment, "DISPATCHER_TOKEN": None, "DISPATCHER_CA": None})

    def __call__(self, *arguments, code=0, input=None, **variables):
        result = self._runner.invoke(
            root, list(map(str, arguments)), input, variables, catch_exceptions=False
        )
        assert result.exit_code == code, result.stderr
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "-o", "json", **options).stdout)


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("cli")) as service:
        service.up(FLEET)
        yield service


@pytest.fixture
def service(shared):
    yield shared
    shared.clear()


@pytest.fixture
def run(service):
    return Commands(service)
