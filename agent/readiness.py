"""A file that exists while the agent is connected to the dispatcher, for a readiness probe."""

from __future__ import annotations

from pathlib import Path

from dispatcher.model.errors import Invalid


class ReadyFile:
    def __init__(self, path: Path | None = None) -> None:
        """Removes the file that a killed agent left, since a pod's volume outlasts its containers."""
        self._path = path
        self.set(False)

    def set(self, ready: bool) -> None:
        if self._path is None:
            return
        try:
            if ready:
                self._path.touch()
            else:
                self._path.unlink(missing_ok=True)
        except OSError as error:
            raise Invalid("--ready-file", f"cannot write {self._path}: {error.strerror}") from None
