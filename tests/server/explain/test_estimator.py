import asyncio
import threading

from dispatcher.server.explain import estimator
from tests.support.service import PATIENCE, until


async def test_building_a_copy_pauses_for_an_urgent_call(service, monkeypatch):
    monkeypatch.setattr(estimator, "_LONGEST_PAUSE", PATIENCE)
    leader, happened, urgent = service.server.leader, [], threading.Event()
    wait = leader.pacer.wait_until_calm

    def noting(seconds):
        if wait(0):
            return True
        happened.append("paused")
        return wait(seconds)

    def build():  # Like a real one, its first step never asks whether to yield.
        happened.append("begun")
        urgent.wait(PATIENCE)
        happened.append("built")
        yield

    monkeypatch.setattr(leader.pacer, "wait_until_calm", noting)
    building = asyncio.create_task(estimator.Estimator(leader).run(build()))
    await until(lambda: happened)
    with leader.pacer.urgent():
        urgent.set()
        await until(lambda: len(happened) > 1)
        assert happened == ["begun", "paused"]
    await building
    assert happened[-1] == "built"
