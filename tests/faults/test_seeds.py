"""The product keeps its promises under seeded faults, and the trials would notice if it did not."""

import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from agent.position import PositionTracker
from agent.reconciler import Reconciler
from dispatcher.scheduling import Engine
from tests.faults.seeds import Trials, describe_failure, run_seeds
from tests.faults.trial import RATES

SEEDS = range(50)
LASTING_FAULTS = {
    *("dispatcher killed", "dispatcher shut down", "agent killed"),
    *("full disk", "silent cluster", "blind agent", "disrupted pod", "unwritable records", "clock jump"),
    *("silent machine", "reboot"),
}
WORK = {"evict", "shrink", "grow", "withdraw", "requeue", "stop", "abandoned", "cancel", "drain", "delete"}
WORK |= {"declared gone", "machine declared gone", "gang across machines"}
WORK |= {"unblock", "dependency failed", "rerun"}


@pytest.mark.timeout(400)
def test_every_promise_holds_under_every_fault():
    results = list(run_seeds(SEEDS))
    failures = [describe_failure(result) for result in results if result.violations]
    assert not failures, "\n".join(failures)
    happened = sum((result.happened for result in results), Counter())
    assert happened.keys() >= RATES.keys() | LASTING_FAULTS | WORK


def test_a_seed_tells_the_same_story_in_any_process():
    def story(hash_seed):
        return subprocess.run(
            (sys.executable, "-m", "tests.faults", "--seed", "7"),
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        ).stdout

    first = story("1")
    assert "pod started" in first
    assert story("2") == first


def _lose_the_audit_of_endings(monkeypatch):
    def take_changes(engine, real=Engine.take_changes):
        changes = real(engine)
        return replace(changes, decisions=[each for each in changes.decisions if each.kind != "end"])

    monkeypatch.setattr(Engine, "take_changes", take_changes)


def _never_store_the_position(monkeypatch):
    async def store(position):
        pass

    monkeypatch.setattr(PositionTracker, "store", store)


def _never_settle(monkeypatch):
    def receive(reconciler, orders, real=Reconciler.receive):
        real(reconciler, replace(orders, settled=()))

    monkeypatch.setattr(Reconciler, "receive", receive)


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (_lose_the_audit_of_endings, "the audit"),
        (_never_store_the_position, "before its agent had recorded"),
        (_never_settle, "has a record of"),
    ],
)
def test_a_broken_safeguard_is_noticed(monkeypatch, sabotage, complaint):
    sabotage(monkeypatch)
    with Trials() as trials:
        assert complaint in trials.run(0).violations[0]
