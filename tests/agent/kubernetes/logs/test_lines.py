from hypothesis import given, settings
from hypothesis import strategies as st

from agent.kubernetes.logs.lines import StampedLines, since
from dispatcher.model.logs import MAX_CHUNK_BYTES

STAMP = b"2026-01-01T00:00:01.000000500Z "


def parse(data, size=2**30):
    lines = StampedLines()
    blocks = [data[start : start + size] for start in range(0, len(data), size)]
    return [piece for block in (*blocks, b"") for piece in lines.feed(block)], lines.kubelet_error


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from([0, 1, MAX_CHUNK_BYTES - 1, MAX_CHUNK_BYTES, 200_000]), st.binary())),
    st.sampled_from([1_000, MAX_CHUNK_BYTES]),
    st.booleans(),
)
def test_any_bytes_come_back_at_the_same_positions_however_they_arrive(shapes, size, finished):
    lines = [b"\xff" * length + rest.replace(b"\n", b"\r\0") + b"\n" for length, rest in shapes[:4]]
    lines += [] if finished else [b"no newline"]
    stamped = b"".join(STAMP + line for line in lines)

    pieces, kubelet_error = parse(stamped, size)
    assert (pieces, kubelet_error) == (parse(stamped)[0], "")
    assert b"".join(data for data, _ in pieces) == b"".join(lines)
    assert all(0 < len(data) <= MAX_CHUNK_BYTES for data, _ in pieces)
    positions = [position for _, position in pieces]
    assert positions == sorted(set(positions))


def test_a_position_is_the_line_s_time_in_any_zone():
    [(_, position)], _ = parse(b"2026-01-01T08:00:01.0000005+08:00 a\n")
    assert [(b"a\n", position)] == parse(STAMP + b"a\n")[0]
    assert since(position) == "2026-01-01T00:00:01Z"


def test_a_kubelet_s_error_is_not_taken_for_output():
    pieces, kubelet_error = parse(STAMP + b"a\nunable to retrieve container logs")
    assert ([data for data, _ in pieces], kubelet_error) == ([b"a\n"], "unable to retrieve container logs")
