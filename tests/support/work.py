"""Counts work as calls of functions, so that no test needs a clock."""

import sys

TENTH_OF_A_SECOND = 250_000  # calls


def calls_of(action):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls


def cycle(bench, *entries):
    """Submits the jobs a second later, and returns the work of the cycle."""
    bench.now += 1
    for entry in entries:
        bench.add(entry)
    calls = calls_of(lambda: bench.engine.schedule(bench.now))
    bench.step()
    return calls
