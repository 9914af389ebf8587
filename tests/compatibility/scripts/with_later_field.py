"""Runs one of today's modules as if `env` were a field that no released agent knows."""

import runpy
import sys

from dispatcher.model.features import FEATURES, Feature

if __name__ == "__main__":
    FEATURES["pod_sets.env"] = Feature("env")
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
