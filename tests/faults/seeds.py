"""Running the trials of many seeds, on every core."""

import gc
import logging
import multiprocessing
import shutil
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from dispatcher.server import create_token_offline
from tests.faults.trial import Trial
from tests.faults.world import World

_SEEDS_IN_BATCH = 10


class Result(NamedTuple):
    seed: int
    violations: list[str]
    happened: Counter


class Trials:
    """Each starts from a copy of one empty database."""

    def __enter__(self):
        memory = Path("/dev/shm")  # no machine crashes here, so a disk would only cost time
        self._folder = Path(tempfile.mkdtemp(dir=memory if memory.is_dir() else None))
        empty = self._folder / "empty"
        empty.mkdir()
        self._token = create_token_offline(f"sqlite:///{empty}/dispatcher.db", "ada", admin=True)
        (empty / "token").write_text(self._token)
        return self

    def __exit__(self, *exception):
        shutil.rmtree(self._folder)

    def run(self, seed, log_level=logging.ERROR):
        """Returns its world, whose `violations` should be empty."""
        world, home = World(seed), shutil.copytree(self._folder / "empty", self._folder / "home")
        try:
            with world.installed(log_level):
                Trial(world, home, self._token).run()
        finally:
            shutil.rmtree(home)
        return world


def run_seeds(seeds, workers=None):
    """Yields a result for each seed, in order."""
    batches = [seeds[start : start + _SEEDS_IN_BATCH] for start in range(0, len(seeds), _SEEDS_IN_BATCH)]
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer=_prepare_worker)
    try:
        for results in pool.map(_run_batch, batches):
            yield from results
    finally:
        pool.shutdown(cancel_futures=True)


def describe_failure(result):
    rerun = f"python -m tests.faults --seed {result.seed}"
    return f"seed {result.seed}: {result.violations[0]}\n  for all that happened: {rerun}"


def _prepare_worker():
    gc.freeze()  # or every full collection would walk all that has been imported


def _run_batch(seeds):
    with Trials() as trials:
        worlds = map(trials.run, seeds)
        return [Result(seed, w.violations, w.happened) for seed, w in zip(seeds, worlds, strict=True)]
