"""The one form of log line, since under `up` a dispatcher and its agents share a terminal."""

from __future__ import annotations

import logging

from dispatcher.model.text import printable


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def start_logging(package: str, level: int, prefix: str = "") -> None:
    """Logs to stderr: the package from that level up, and libraries' warnings."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(f"%(asctime)s %(levelname)s {prefix}%(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger(package).setLevel(level)
