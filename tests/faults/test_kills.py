"""Real processes are killed outright while jobs flow, and no job notices."""

import random
import signal
from collections import Counter

import pytest

from dispatcher.client import Client
from tests.support.live import PATIENCE, LiveService, cluster, wait_for
from tests.support.seeds import seeds

JOBS = 100
ROUNDS = 4
NOTE_AND_WORK = 'echo $$$$ >> "$0/starts/$1"; sleep 0.1'


@pytest.mark.parametrize("seed", seeds(range(1)))
def test_every_job_runs_exactly_once_and_succeeds(tmp_path, seed):
    chance = random.Random(seed)
    names = [f"job-{number}" for number in range(JOBS)]
    victims = [["dispatcher"], ["east"], ["west"], ["dispatcher", "east"]] * (ROUNDS // 4)
    chance.shuffle(victims)
    with LiveService(tmp_path) as service:

        def start(name):
            return service.serve() if name == "dispatcher" else service.agent(cluster(name))

        processes = {name: start(name) for name in ("dispatcher", "east", "west")}
        client = Client(service.address, service.admin_token, ca="", insecure=False, retry_for=PATIENCE)

        def started():
            return len(list(service.folder.glob("starts/*")))

        with client:
            for number, doomed in enumerate(victims):
                batch = names[number::ROUNDS]
                # Moments are counted in starts, so that however slow the machine, jobs are in every state.
                moment = started() + chance.randrange(len(batch) // 2)
                client.submit([service.job(name, script=NOTE_AND_WORK) for name in batch])
                wait_for(lambda moment=moment: started() >= moment, "jobs to start")
                for name in doomed:
                    processes[name].kill()
                    assert processes[name].wait() == -signal.SIGKILL
                processes |= {name: start(name) for name in doomed}
            jobs = client.wait(names, timeout=2 * PATIENCE)

            assert Counter(job.state for job in jobs) == {"Succeeded": JOBS}
            assert Counter(len(service.starts(name)) for name in names) == {1: JOBS}
            assert len(client.jobs(include_finished=True)) == JOBS
            decisions = Counter(decision.kind for decision in client.audit())
            assert (decisions["admit"], decisions["end"], decisions["requeue"]) == (JOBS, JOBS, 0)
            assert all(status.available == status.capacity for status in client.clusters())
            service.wait_until_forgotten()
