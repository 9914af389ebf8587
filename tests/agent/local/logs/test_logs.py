"""Reading, cutting and pruning the files of local pods."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.local.logs import log_files, pruning
from agent.local.records.folder import LOG
from dispatcher.model.logs import MAX_CHUNK_BYTES, MAX_TAIL_BYTES, MAX_TAIL_LINES, split_lines
from tests.support.assignments import WAIT_FOR_GO, assignment
from tests.support.log_reading import Collected

LENGTHS = st.lists(st.sampled_from([0, 1, 100, MAX_TAIL_BYTES - 1, MAX_CHUNK_BYTES - 1, 70_000]), max_size=6)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(LENGTHS, st.sampled_from([b"", b"unfinished"]), st.integers(0, 7))
def test_the_last_lines_are_found_and_a_tail_is_the_log_s_true_end(tmp_path_factory, lengths, rest, count):
    folder = tmp_path_factory.mktemp("logs")
    data = b"".join(b"\r" * length + b"\n" for length in lengths) + rest
    (folder / "a.log").write_bytes(data)
    lines = split_lines(data)

    start = log_files.start_of_last(folder, "a", count, len(data))
    assert data[start:] == b"".join(lines[max(0, len(lines) - count) :])

    tail = log_files.tail(folder, "a", len(data))
    assert (tail is None) == (not data)
    if tail:
        assert data.endswith(tail.data) and tail.cut == (tail.data != data)
        assert len(tail.data) <= MAX_TAIL_BYTES and len(tail.ends) <= MAX_TAIL_LINES
        assert tail.ends[-1] == len(data)
        assert split_lines(tail.data) == lines[-len(tail.ends) :] or len(lines[-1]) > MAX_TAIL_BYTES


async def test_a_follower_is_shown_a_line_that_stays_unfinished(cluster, tmp_path):
    await cluster.backend.run(assignment("a", f"printf '10%%'; {WAIT_FOR_GO}; echo ' done'", tmp_path))
    follower = Collected.from_backend(cluster.backend, "a", follow=True)
    await follower.has({"worker-0": b"10%"})
    (tmp_path / "go").touch()
    await follower
    assert follower.whole and follower.logs == {"worker-0": b"10% done\n"}


@pytest.mark.parametrize("replaced", ["file", "folder"])
async def test_nothing_is_read_through_a_link(cluster, tmp_path, replaced):
    await cluster.finish(assignment("a", "echo mine"))
    folder, private = cluster.folder / "logs" / "a", tmp_path / "private"
    private.mkdir()
    (private / "worker-0.log").write_text("private\n")
    path, target = (
        (folder, private) if replaced == "folder" else (folder / "worker-0.log", private / "worker-0.log")
    )
    path.rename(tmp_path / "moved")
    path.symlink_to(target)

    assert await cluster.backend.logs.tails("a") == []
    with pytest.raises(
        OSError, match=r"symbolic links|Not a directory"
    ):  # as if it was swapped after listing
        log_files.read(folder, "worker-0", 0, 100)


def test_pruning_keeps_what_is_live_or_new_and_then_the_newest_that_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "MAX_BYTES", 100)
    monkeypatch.setattr(pruning, "MAX_ATTEMPTS", 3)
    now, day = 10**9, 86_400

    def add(**folders):
        for name, (age, size) in folders.items():
            (tmp_path / name).mkdir()
            (tmp_path / name / "a.log").write_bytes(bytes(size))
            for path in (tmp_path / name / "a.log", tmp_path / name):
                os.utime(path, (now - age, now - age))
        pruning.prune(tmp_path, {"live"}, now)
        return {path.name for path in tmp_path.iterdir()}

    assert add(live=(99 * day, 500), old=(15 * day, 1), large=(day, 101), a=(day, 60)) == {"live", "a"}
    assert add(b=(2 * day, 50), c=(3 * day, 1), d=(4 * day, 1), e=(5 * day, 1)) == {"live", "a", "c", "d"}
    assert add(new=(60, 500)) == {"live", "new"}


def test_a_tail_goes_back_no_further_than_the_bytes_that_its_reader_needs(tmp_path):
    (tmp_path / f"main-0{LOG}").write_bytes(b"first\n" + b"\r1%" * 100 + b"\nend\n")
    starts = [log_files.start_of_last(tmp_path, "main-0", lines, 311, 50) for lines in (1, 2, 9)]
    assert starts == [307, 261, 261]
