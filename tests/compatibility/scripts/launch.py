"""`python launch.py FOLDER MODULE ARGUMENT...` runs a module with the packages that FOLDER holds.

A script here that runs under a release may import only what is public, so that it suits every release.
"""

import os
import runpy
import sys
import time
from importlib import import_module
from pathlib import Path


def use_packages_in(folder):
    """Today's packages are installed too, and a test that ran them in place of a release's would pass."""
    sys.path.insert(0, str(folder))
    for package in ("dispatcher", "agent"):
        found = [Path(path) for path in import_module(package).__path__]
        assert found == [folder / package], f"{package} was imported from {found}, not from {folder}"


def set_clock_back(lag_file):
    """The file holds the number of seconds by which this process's clock is behind."""
    real_time = time.time
    time.time = lambda: real_time() - float(lag_file.read_text())


if __name__ == "__main__":
    use_packages_in(Path(sys.argv[1]))
    if "TEST_CLOCK_LAG_FILE" in os.environ:
        set_clock_back(Path(os.environ["TEST_CLOCK_LAG_FILE"]))
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
