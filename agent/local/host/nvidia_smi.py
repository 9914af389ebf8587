"""Asks nvidia-smi about the machine's GPUs. Every function here blocks."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Collection
from dataclasses import dataclass

_SECONDS = 30
# A GPU that needs a reset may say so only in place of its temperature.
_STATUS = (
    "--query-gpu=index,uuid,utilization.gpu,memory.used,ecc.errors.uncorrected.volatile.total,temperature.gpu",
    "--format=csv,noheader,nounits",
)
_LOST = re.compile(r"Unable to determine the device handle.*|GPU is lost")
_NEEDS_RESET = "GPU requires reset"
_LISTING = ("--query-gpu=index,uuid", "--format=csv,noheader")
_MOST_GPUS = 64


@dataclass(frozen=True, slots=True)
class GpuStatus:
    utilization: int | None = None
    memory: int | None = None
    fault: str = ""  # Why the driver takes it for failed.


def is_installed() -> bool:
    return shutil.which("nvidia-smi") is not None


def query_pairs(query: str, only: Collection[str] = ()) -> list[tuple[str, str]]:
    """Runs a query for two columns, of every GPU or `only` of some, and returns its rows."""
    result = _run(query, "--format=csv,noheader", *(("-i", ",".join(only)) if only else ()))
    if result.returncode:
        raise _failure(result)
    return [(row[0], row[1]) for row in _rows(result, 2)]


def list_gpus() -> tuple[dict[str, str], dict[str, str]]:
    """Returns each GPU's UUID and each lost GPU's fault, by index. A lost one's UUID is empty."""
    result = _run(*_LISTING)
    if not _lost(result):
        if result.returncode:
            raise _failure(result)
        return {row[0]: row[1] for row in _rows(result, 2)}, {}
    uuids, faults = {}, {}
    # One lost GPU fails the whole query, so each index is asked about until one has no GPU.
    for index in map(str, range(_MOST_GPUS)):
        alone = _run(*_LISTING, "-i", index)
        if uuid := next((uuid for listed, uuid in _rows(alone, 2) if listed == index), ""):
            uuids[index] = uuid
        elif words := _lost(alone):
            uuids[index], faults[index] = "", f"nvidia-smi says: {words}"
        elif uuids:
            return uuids, faults
        else:
            break
    raise _failure(result)


def gpu_statuses(names: Collection[str]) -> dict[str, GpuStatus]:
    """Returns the status of each GPU that the driver knows by that index or UUID. Raises OSError."""
    result = _run(*_STATUS)
    statuses = {name: status for name in names if (status := _status_of(name, result))}
    if not _lost(result):
        if result.returncode:
            raise _failure(result)
        return statuses
    # One lost GPU may fail the whole query without being named, so the others are asked about one by one.
    for name in (name for name in names if name not in statuses):
        alone = _run(*_STATUS, "-i", name)
        if status := _status_of(name, alone):
            statuses[name] = status
        elif words := _lost(alone):
            statuses[name] = GpuStatus(fault=f"nvidia-smi says: {words}")
    return statuses


def _status_of(name: str, result: subprocess.CompletedProcess[str]) -> GpuStatus | None:
    for index, uuid, *cells in _rows(result, 6):
        if name == index or (name.startswith("GPU-") and uuid.startswith(name)):
            # A figure that the GPU lacks is text, such as [N/A].
            utilization, mebibytes, errors, _ = (int(cell) if cell.isdecimal() else None for cell in cells)
            if failed := [cell for cell in cells if _NEEDS_RESET in cell or _LOST.search(cell)]:
                return GpuStatus(fault=f"nvidia-smi says: {failed[0].strip('[]')[:200]}")
            return GpuStatus(
                utilization=utilization and min(utilization, 100),
                memory=mebibytes and mebibytes * 2**20,
                fault=f"nvidia-smi counts uncorrected ECC errors: {errors}" if errors else "",
            )
    return None


def _lost(result: subprocess.CompletedProcess[str]) -> str:
    found = _LOST.search(f"{result.stdout}\n{result.stderr}")
    return found[0].strip()[:200] if found else ""


def _rows(result: subprocess.CompletedProcess[str], columns: int) -> list[list[str]]:
    rows = ([cell.strip() for cell in line.split(",")] for line in result.stdout.splitlines())
    return [row for row in rows if len(row) == columns]


def _failure(result: subprocess.CompletedProcess[str]) -> OSError:
    return OSError(f"nvidia-smi failed: {(result.stderr or result.stdout).strip()[:200]}")


def _run(*arguments: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            ("nvidia-smi", *arguments),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"nvidia-smi did not answer in {_SECONDS} seconds") from None
