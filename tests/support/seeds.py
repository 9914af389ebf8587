"""The seeds of random tests. `SEEDS=0:500 pytest FILE` tries others than the usual ones."""

import os


def seeds(usual: range) -> range:
    return range(*map(int, os.environ["SEEDS"].split(":"))) if "SEEDS" in os.environ else usual
