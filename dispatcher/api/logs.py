"""Sets up a process's own logging.

The dispatcher and its agents use one format, since they share a terminal under `dispatcher up`.
"""

from __future__ import annotations

import logging

from dispatcher.model.text import printable


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        if lines := getattr(record, "lines", None):
            head = super().formatMessage(record).removesuffix(record.message)
            return "\n".join([head + printable(line) for line in lines])
        return printable(super().formatMessage(record))


def log_lines(log: logging.Logger, lines: list[str]) -> None:
    """Logs each line as information. They share one record, since a record costs far more than a line."""
    log.info("%s", "\n".join(lines), extra={"lines": lines})


def start_logging(package: str, level: int, prefix: str = "") -> None:
    """Logs the package's messages of that level and above to stderr, along with libraries' warnings."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(f"%(asctime)s %(levelname)s {prefix}%(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger(package).setLevel(level)
