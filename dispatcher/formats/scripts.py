"""Recognizes shell scripts, and those for Slurm and its kin, which people give in place of a job file."""

from __future__ import annotations

import re

SLURM_GUIDE = "See 'Come from Slurm' in the manual: docs/how-to/come-from-slurm.md"
HEAD_BYTES = 64 * 1024  # Directives are looked for only in a script's beginning.

_DIRECTIVE = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*(#(?:SBATCH|PBS|BSUB))[ \t]", re.MULTILINE)


def batch_directive(data: bytes) -> str | None:
    """Returns `#SBATCH`, or another scheduler's word for it, if a line begins with that."""
    found = _DIRECTIVE.search(data[:HEAD_BYTES])
    return found[1].decode() if found else None


def script_problem(data: bytes) -> str | None:
    """Says what to do instead, if a file that is no job file looks like a script."""
    if directive := batch_directive(data):
        return (
            f"is a script with {directive} lines, not a job file; use `dispatcher run -- bash SCRIPT`, "
            f"with flags in place of those lines. {SLURM_GUIDE}"
        )
    if data.startswith(b"#!"):
        return (
            "is a script, not a job file; give it to `dispatcher run`, or name it in a job file's `command`"
        )
    return None
