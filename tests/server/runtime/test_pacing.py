import asyncio
import itertools
from types import SimpleNamespace

import pytest

from dispatcher.server.runtime import pacing
from dispatcher.server.runtime.pacing import Pacer


@pytest.fixture
def clock(monkeypatch):
    """The pacer's clock, which moves only when a test moves it."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


async def test_a_call_of_many_steps_waits_for_one_piece_of_bulk_work(clock):
    pacer, done = Pacer(), []

    async def work():
        for _ in range(3):
            async with pacer.turn():
                clock.now += 1
                done.append("piece")

    async def call():
        for _ in range(20):
            pacer.notice()
            await asyncio.sleep(0)
        with pacer.urgent():
            await asyncio.to_thread(sum, range(100_000))
        done.append("call")

    await asyncio.gather(work(), work(), call())
    assert done == ["piece", "call", *["piece"] * 5]


async def test_calls_that_never_end_leave_bulk_work_half_of_the_time(clock):
    pacer = Pacer()

    async def tick():
        for _ in itertools.count():
            clock.now += 0.001
            await asyncio.sleep(0)

    def step(item):
        clock.now += 1
        return -item

    ticking = asyncio.create_task(tick())
    with pacer.urgent():
        assert await pacer.map(step, range(5)) == [0, -1, -2, -3, -4]
    ticking.cancel()
    assert clock.now >= 5 + 3


async def test_a_background_thread_waits_only_while_something_is_urgent():
    pacer = Pacer()
    with pacer.urgent():
        assert not pacer.wait_until_calm(0)
        waiting = asyncio.create_task(asyncio.to_thread(pacer.wait_until_calm, 20))
    assert await waiting
