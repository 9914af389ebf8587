"""The index of a stored folder, and the rules that keep all of it inside the folder.

A file is stored as blocks, each under its digest, so what has not changed is neither sent nor stored again.
"""

from __future__ import annotations

import hashlib
import heapq
import re
import stat
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from dispatcher.model import limits
from dispatcher.model.errors import Invalid
from dispatcher.model.wording import size_text

BLOCK_BYTES = 4 * 2**20
MAX_BLOCKS_IN_CALL = 1_000
_TIME_LIMIT = 2**33  # A file's time is kept only if it is before this.
DEFAULT_SAVE_TIMEOUT = 600.0
DEFAULT_FILES_IMAGE = "busybox:1.37"  # For the container that holds a Kubernetes pod's files.
UPLOAD_PREFIX = "sha256:"
# A pod's message has one of these if something went wrong with its outputs.
NOT_SAVED = "its outputs were not saved"
PARTLY_SAVED = "its outputs were saved, but for this"
NO_DIRECTORY = "its machine has no directory"  # This begins a pod's message that it runs somewhere else.

_DIGEST = re.compile(r"[0-9a-f]{64}")
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
_LARGEST_NAMED = 5
_PROBLEM = re.compile(f"({NOT_SAVED}|{PARTLY_SAVED}).*")


@dataclass(frozen=True, slots=True)
class FileEntry:
    path: str
    is_folder: bool = False
    link: str = ""
    size: int = 0
    executable: bool = False
    modified: float = 0  # 0 if the time is not kept.
    blocks: tuple[str, ...] = ()

    @property
    def is_file(self) -> bool:
        return not (self.is_folder or self.link)


Index = Sequence[FileEntry]  # A folder comes before what it holds.


class PodMessage(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def message(self) -> str: ...


class SizeLimit(NamedTuple):
    field: str
    most_bytes: int
    advice: str


UPLOAD_LIMIT = SizeLimit("upload", limits.MAX_UPLOAD_BYTES, "name what the job does not need in .gitignore")
OUTPUTS_LIMIT = SizeLimit("outputs", limits.MAX_OUTPUT_BYTES, "have the job delete what it does not need")


def plain_file(path: str, *, size: int, mode: int, modified: float) -> FileEntry:
    """The entry for a file with this status. A time that an index cannot hold is left out."""
    kept = modified if 0 < modified < _TIME_LIMIT else 0
    return FileEntry(path, size=size, executable=bool(mode & stat.S_IXUSR), modified=kept)


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_digest(text: str) -> bool:
    return _DIGEST.fullmatch(text) is not None


def is_upload_id(upload: str) -> bool:
    """Whether a job's `upload` names a stored folder, as it does once the client has sent that."""
    return upload.startswith(UPLOAD_PREFIX) and is_digest(upload.removeprefix(UPLOAD_PREFIX))


def path_problem(path: str) -> str:
    """Why an entry cannot have this path, or nothing if it can."""
    if _NOT_TEXT.search(path):
        return "is not named in UTF-8"
    if len(path.encode()) > limits.MAX_PATH_BYTES or path.count("/") >= limits.MAX_NESTING:
        return f"has a path of more than {limits.MAX_PATH_BYTES:,} bytes or {limits.MAX_NESTING} levels"
    if not {"", ".", ".."}.isdisjoint(path.split("/")):
        return "is not a plain path within the folder"
    return ""


def inner_link(path: str, target: str, root: str = "") -> str:
    """A link's target as an index holds it, or nothing if it could lead out of the folder at `root`.

    `..` may come only at the start. After a name it would go up from wherever that name leads.
    """
    depth = path.count("/")
    if root and (target + "/").startswith(root.rstrip("/") + "/"):
        target = "./" + "../" * depth + target[len(root) :]
    if not target or target.startswith("/") or _NOT_TEXT.search(target):
        return ""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    ups = parts.count("..")
    inside = ups <= depth and ".." not in parts[ups:] and len(target.encode()) <= limits.MAX_PATH_BYTES
    return ("/".join(parts) or ".") if inside else ""


def output_paths(outputs: Iterable[str]) -> tuple[str, ...]:
    """A job's `outputs` as plain paths, of which none is inside another. `.` is the whole folder."""
    paths = {"/".join(part for part in each.split("/") if part not in ("", ".")) or "." for each in outputs}
    return tuple(sorted(path for path in paths if not any(p != path and is_within(path, p) for p in paths)))


def is_within(path: str, folder: str) -> bool:
    return folder in (".", path) or path.startswith(folder + "/")


def check_sizes(sizes: Mapping[str, int], limit: SizeLimit) -> None:
    """Takes the size of each entry, by its path. A refusal names what takes the most."""
    if len(sizes) > limits.MAX_FILES:
        counts: dict[str, int] = {}
        for path in sizes:
            top = path.partition("/")[0] if "/" in path else "."
            counts[top] = counts.get(top, 0) + 1
        named = ", ".join(f"{path!r} ({counts[path]:,})" for path in _largest(counts))
        problem = f"has more than the limit of {limits.MAX_FILES:,} files and folders, mostly in {named}"
    elif (total := sum(sizes.values())) > limit.most_bytes:
        named = ", ".join(f"{path!r} ({size_text(sizes[path])})" for path in _largest(sizes))
        problem = (
            f"takes {size_text(total)}, over the limit of {size_text(limit.most_bytes)}; "
            f"the largest files are {named}"
        )
    else:
        return
    raise Invalid(limit.field, f"{problem}; {limit.advice}")


def check_index(index: Index) -> None:
    """Whoever writes a folder from an index checks it first, and so does the dispatcher."""
    folders, seen = {""}, set()
    for entry in index:
        path = entry.path
        problem = path_problem(path) or _entry_problem(entry)
        if not problem and (path in seen or path.rpartition("/")[0] not in folders):
            problem = "is repeated, or does not follow its folder"
        if problem:
            raise Invalid("index", f"{path[:200]!r} {problem}")
        seen.add(path)
        if entry.is_folder:
            folders.add(path)


def with_outputs(upload: Index, outputs: Index, paths: Sequence[str]) -> list[FileEntry]:
    """The folder that a pod resumes in. Within `paths` it is as the pod left it, with nothing put back."""
    saved, replaced = {entry.path: entry for entry in outputs}, set(paths)
    merged, open_folders = list(outputs), set() if "." in replaced else {""}
    for entry in upload:
        path = entry.path
        if path.rpartition("/")[0] in open_folders and path not in replaced:
            if path not in saved:
                merged.append(entry)
            if saved.get(path, entry).is_folder:
                open_folders.add(path)
    return merged


def outputs_problems(pods: Iterable[PodMessage]) -> list[str]:
    """What the pods' messages say has gone wrong with their outputs."""
    found = ((pod, _PROBLEM.search(pod.message)) for pod in pods)
    return [f"pod {pod.name}: {problem[0]}" for pod, problem in found if problem]


def _entry_problem(entry: FileEntry) -> str:
    if entry.link and (entry.is_folder or inner_link(entry.path, entry.link) != entry.link):
        return "is a link that leads out of the folder"
    if entry.size < 0 or (entry.size and not entry.is_file) or not 0 <= entry.modified < _TIME_LIMIT:
        return "has an impossible size or time"
    if len(entry.blocks) != -(-entry.size // BLOCK_BYTES) or not all(map(is_digest, entry.blocks)):
        return "does not have a digest for each of its blocks"
    return ""


def _largest(amounts: Mapping[str, int]) -> list[str]:
    return heapq.nlargest(_LARGEST_NAMED, filter(amounts.get, amounts), key=amounts.__getitem__)
