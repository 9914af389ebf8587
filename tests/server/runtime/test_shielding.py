import asyncio
import gc

import pytest

from dispatcher.api.errors import Unavailable
from dispatcher.server.runtime.shielding import run_shielded


@pytest.mark.parametrize(("error", "logged"), [(Unavailable, 0), (ZeroDivisionError, 1)])
async def test_work_outlives_its_caller_and_only_a_fault_is_logged(error, logged, expect_errors):
    begun, go_on, ended = asyncio.Event(), asyncio.Event(), asyncio.Event()
    untaken = []  # The log of asyncio would also have the errors that earlier tests left as garbage.
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: untaken.append(context))

    async def work():
        begun.set()
        await go_on.wait()
        asyncio.current_task().add_done_callback(lambda task: ended.set())
        raise error("too late")

    caller = asyncio.create_task(run_shielded(work()))
    await begun.wait()
    caller.cancel()
    await asyncio.wait([caller])
    del caller
    go_on.set()
    await ended.wait()
    gc.collect()  # which is when asyncio reports an error that nobody took
    ours = [record.name for record in expect_errors.records if record.name.startswith("dispatcher")]
    assert (ours, untaken) == (["dispatcher.server.runtime.shielding"] * logged, [])
