"""The `dispatcher` command.

Command modules import gRPC, SQLAlchemy, NumPy and pydantic only inside the functions that use
them, so that `--help` and small commands start quickly.
"""

import sys

INTERRUPTED = 130  # as a shell reports SIGINT


def main() -> None:
    try:
        from dispatcher.cli.root import root

        root(prog_name="dispatcher")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
