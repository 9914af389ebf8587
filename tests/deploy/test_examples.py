import pytest

from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.jobs import read_jobs
from tests.support.control_plane.programs import ROOT

FOLDER = ROOT / "examples/kubernetes"
QUEUES = FOLDER / "queues.yaml"


@pytest.mark.parametrize("path", sorted(set(FOLDER.glob("*.yaml")) - {QUEUES}), ids=lambda path: path.name)
def test_a_sample_is_one_job_for_a_sample_queue_with_nothing_ignored(path):
    queues = read_fleet(QUEUES.read_bytes(), QUEUES.name, pytest.fail).queues
    file = read_jobs(path.read_bytes(), path.name)
    [spec] = file.specs
    assert spec.queue in {"default", *(queue.name for queue in queues)}
    assert file.warnings == []
