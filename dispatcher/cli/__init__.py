"""The `dispatcher` command.

Command modules import gRPC, SQLAlchemy, NumPy and pydantic only inside the functions that use
them, so that `--help` and small commands start quickly.
"""

import gc
import os

_INTERRUPTED = 130  # This is the exit code that a shell reports for SIGINT.


def main() -> None:
    # With the default threshold, garbage collection takes a third of the time to read a large file.
    gc.set_threshold(50_000)
    try:
        from dispatcher.cli.root import root

        root(prog_name="dispatcher", obj=_exit_interrupted)
    except KeyboardInterrupt:
        _exit_interrupted()


def _exit_interrupted() -> None:
    """Ends the process without closing its connections. Commands flush their output as they print it.

    A KeyboardInterrupt can leave gRPC with a call that no thread serves. Closing that call's channel would
    wait for ever, and so would a normal exit, which closes the channel too.
    """
    os._exit(_INTERRUPTED)
