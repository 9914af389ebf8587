"""The `dispatcher` command.

Command modules import gRPC, SQLAlchemy, NumPy and pydantic only inside the functions that use
them, so that `--help` and small commands start quickly.
"""

import gc
import sys

INTERRUPTED = 130  # as a shell reports SIGINT


def main() -> None:
    # With the default threshold, garbage collection takes a third of the time to read a large file.
    gc.set_threshold(50_000)
    try:
        from dispatcher.cli.root import root

        root(prog_name="dispatcher")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
