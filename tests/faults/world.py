"""Virtual time, threads and processes, all on one event loop and all drawn from one seed.

Only library calls are replaced, so the product runs as it is and needs no hooks.
"""

import asyncio
import logging
import math
import random
import selectors
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import Context, ContextVar
from unittest.mock import patch

_EPOCH = 1_800_000_000.0
_TURN_SECONDS = 1e-5  # so that whoever wakes a rounding error early finds that time has passed
_MOST_TURNS = 500_000

_process = ContextVar("process", default=None)


class Violation(AssertionError):
    """A promise of the product was broken."""


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rates = {}  # the chance of each fault at each opportunity; emptied when the faults stop
        self.happened = Counter()
        self.story = []
        self.violations = []
        self.now = 0.0
        self.loop = _Loop(self)
        self.broken = asyncio.Event()
        self._ids = random.Random(f"ids {seed}")

    @property
    def process(self):
        """The one whose code is running, if any."""
        return _process.get()

    def strikes(self, fault):
        if fault not in self.rates or self.random.random() >= self.rates[fault]:
            return False
        self.note(fault)
        return True

    def note(self, event, detail=""):
        self.happened[event] += 1
        self.tell(f"{event} {detail}")

    def tell(self, text):
        self.story.append(f"{self.now:10.5f} {self.process.name if self.process else '':12} {text}")

    def require(self, holds, broken_promise):
        """It does not raise, since the product may be the caller, and would recover from that."""
        if not holds:
            self.tell(f"VIOLATION: {broken_promise}")
            self.violations.append(broken_promise)
            self.broken.set()

    def seconds(self, least, most):
        """Each order of magnitude is as likely as any other."""
        return math.exp(self.random.uniform(math.log(least), math.log(most)))

    def later(self, seconds, callback, *arguments):
        """It happens outside any process."""
        return self.loop.call_later(seconds, callback, *arguments, context=Context())

    @contextmanager
    def installed(self, log_level):
        replacements = {
            "time.time": lambda: _EPOCH + self.now + (self.process.skew if self.process else 0),
            "time.monotonic": self._monotonic,
            "time.clock_gettime": lambda _: self._monotonic(),
            "secrets.token_bytes": self._ids.randbytes,
            "random.uniform": self.random.uniform,
            "logging.root.handlers": [_Log(self)],
        }
        with ExitStack() as stack:
            stack.callback(self.loop.close)
            stack.callback(logging.root.setLevel, logging.root.level)
            logging.root.setLevel(log_level)
            for name, replacement in replacements.items():
                stack.enter_context(patch(name, replacement))
            stack.enter_context(patch.object(ThreadPoolExecutor, "submit", _submit))
            yield

    def _monotonic(self):
        if self.process and self.strikes("stall"):
            self.now += 0.06  # long enough to cut a scheduling cycle short
        return self.now


class Process:
    """It can die at any step, which is any message, query, commit or record. Nothing it does then counts."""

    def __init__(self, world, name, skew=0.0):
        self.world = world
        self.name = name
        self.skew = skew  # of its wall clock
        self.alive = True
        self.steps_left = math.inf
        self.on_death = []
        self.tasks = {}
        self.busy_until = {}  # by executor

    async def run(self, main):
        """Returns what it raised, if it did, once all of it is gone."""
        context = Context()
        context.run(_process.set, self)
        self._main = asyncio.create_task(main, context=context)
        await asyncio.wait([self._main])
        error = self._main.exception() if self.alive and not self._main.cancelled() else None
        self.kill()
        while self.tasks:
            await asyncio.wait(self.tasks)
        return error

    def step(self):
        """Whether it has survived."""
        self.steps_left -= 1
        if self.alive and self.steps_left < 0:
            self.world.note(f"{self.name.split()[0]} killed")
            self.kill()
        return self.alive

    def kill(self):
        if self.alive:
            self.alive = False
            for callback in self.on_death:
                callback()
            self.world.loop.call_soon(self._unwind, context=Context())

    def _unwind(self):
        """Its `finally` blocks do run, but can reach nothing outside it."""
        for task in self.tasks:
            task.cancel()
        if self.tasks:
            self.world.loop.call_soon(self._unwind)


def _submit(executor, function, /, *arguments, **keywords):
    """Work on a thread happens at one later instant, and its caller hears of it later still."""
    process, future = _process.get(), Future()
    world = process.world

    def lag():
        return world.seconds(0.05, 3) if world.strikes("slow thread") else world.seconds(1e-4, 5e-3)

    def work():
        if process.step() and future.set_running_or_notify_cancel():
            try:
                answer = future.set_result, function(*arguments, **keywords)
            except Exception as error:
                answer = future.set_exception, error
            world.loop.call_at(ends, lambda: process.step() and answer[0](answer[1]))

    in_turn = executor._max_workers == 1
    starts = max(world.now, process.busy_until.get(executor, 0) * in_turn) + lag()
    ends = process.busy_until[executor] = starts + lag()
    world.loop.call_at(starts, work)
    return future


class _Selector(selectors.SelectSelector):
    def __init__(self, world):
        super().__init__()
        self._world = world
        self._turns = 0

    def select(self, timeout=None):
        self._turns += 1
        if timeout is None or self._turns > _MOST_TURNS:
            raise Violation("everything waits for ever" if timeout is None else "something spins")
        self._world.now += timeout + _TURN_SECONDS
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, world):
        self._world = world
        super().__init__(_Selector(world))
        self.set_debug(False)

    def time(self):
        return self._world.now

    def add_signal_handler(self, *arguments):
        """The test's own signals are not for the processes in it."""

    def create_task(self, coroutine, *, context=None, **options):
        task = super().create_task(coroutine, context=context, **options)
        if process := context.get(_process) if context else _process.get():
            process.tasks[task] = None
            task.add_done_callback(lambda task: self._bury(process, task))
        return task

    def _bury(self, process, task):
        del process.tasks[task]
        if not process.alive and not task.cancelled():
            task.exception()  # nobody is left to hear of it


class _Log(logging.Handler):
    """The product survives its own bugs by logging them and starting afresh, so a traceback is a failure."""

    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        process = self._world.process
        if process is None or process.alive:
            self._world.tell(f"log: {record.getMessage()}")
            if record.exc_info:
                self._world.require(False, f"an unexpected error: {self.format(record)}")
