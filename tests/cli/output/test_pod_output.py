import io
import re

import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.cli.output.pod_output import PodOutput
from dispatcher.model.logs import LogChunk


@pytest.fixture(autouse=True, scope="module")
def colours():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TERM", "xterm")
        patch.delenv("NO_COLOR", raising=False)
        yield


class Terminal(io.BytesIO):
    def isatty(self):
        return True


def shown(pieces, device, prefixed=False, chosen=None):
    stream = io.TextIOWrapper(device, "utf-8")
    output = PodOutput(stream, prefixed=prefixed, chosen=chosen)
    for piece in pieces:
        output.write(piece if isinstance(piece, LogChunk) else LogChunk(1, "main-0", piece))
    output.finish()
    return device.getvalue()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.binary()))
def test_a_pipe_gets_one_pods_bytes_as_they_are(pieces):
    assert shown(pieces, io.BytesIO()) == b"".join(pieces)


def emulated(written, columns=80):
    """What a real terminal's emulator shows, below a line that was there before."""
    screen = pyte.Screen(columns, 200)
    pyte.ByteStream(screen).feed((b"$ earlier\n" + written).replace(b"\n", b"\r\n"))
    return screen


def rows_of(screen):
    return "\n".join(row.rstrip() for row in screen.display).rstrip().splitlines()


PIECES = [
    b"\r",
    b"\n",
    b"\b",
    b"\x1b",
    b"\x1b[",
    b"\x1b]0;",
    b"\a",
    b"\x1b[9A",
    b"\x1b[2J",
    b"\x1b[K",
    b"\x1b[31m",
]
OUR_SEQUENCES = re.compile(r"\x1b\[[0-9;]*m|\r\x1b\[K|\r\x1b\[\d+A\x1b\[J|[\n\t]")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([*PIECES, b"word", b"\xff", "\x9b\u202e\xe9".encode()]), max_size=15),
    st.booleans(),
)
def test_a_terminal_gets_only_text_and_keeps_what_it_had_however_the_bytes_are_cut(pieces, prefixed):
    whole = b"".join(pieces)
    at_once, by_bytes = (shown(cut, Terminal(), prefixed) for cut in ([whole], [bytes([b]) for b in whole]))
    assert OUR_SEQUENCES.sub("", (at_once + by_bytes).decode()).isprintable()
    assert rows_of(emulated(at_once)) == rows_of(emulated(by_bytes))
    assert rows_of(emulated(by_bytes))[0] == "$ earlier"


@pytest.mark.parametrize(
    "written",
    [
        " 10%|#  |\r 50%|## |\r100%|###|\ndone\n",  # tqdm
        "\router 0/2\n\rinner 0/9\x1b[A\n\rinner 9/9\x1b[A\router 2/2\n\n",  # nested bars
        "1/9 [=>]\b\b\b\b\b\b\b\b\r9/9 [==] - loss\n",  # Keras
        "\x1b[?25la 1\nb 1\r\x1b[2K\x1b[1A\x1b[2Ka 2\nb 2\n\x1b[?25h",  # rich
        "a long line\rshort\nanother\r\x1b[Kone\r\nx\x1b[3Cy\x1b[2Gz\n",
        "\x1b]0;title\a\x1b[1;32mok\x1b[0m \x1b[38;5;196mred\x1b[m 1\xa0000\n",
        "w" * 100 + "\n" + "bar 1\rbar 2\n",
    ],
)
def test_a_terminal_shows_what_it_would_if_the_program_ran_on_it(written):
    ours, real = (
        emulated(shown([bytes([b]) for b in written.encode()], Terminal())),
        emulated(written.encode()),
    )
    assert rows_of(ours) == rows_of(real)
    assert [ours.buffer[1][n] for n in range(9)] == [real.buffer[1][n] for n in range(9)]


def test_other_sequences_are_dropped_and_stray_controls_are_shown():
    written = "é\tb\r\n\x1b]52;c;eA==\x07\x1b[2J\x1b[H\x1b[6n\x1bc\x1b[8mseen\x9b\u202e\x1b]0;open\n".encode()
    expected = "é\tb\nseen\\x9b\\u202e\\x1b]0;open\n\\xff\n"
    assert shown([written + b"\xff"], Terminal()).decode() == expected


def test_each_pod_redraws_only_its_own_lines_and_never_a_note(capsys):
    pieces = [("a-0", b"x" * 90), ("a-1", b" 1%"), ("a-0", b"\r\x1b[K50%"), ("a-1", b"\x1b[9A\r99%\nend\n")]
    chunks = [LogChunk(1, *piece) for piece in pieces]
    expected = ["$ earlier", "[a-0] 50%", "[a-1] 99%", "[a-1] end"]
    assert rows_of(emulated(shown(chunks, Terminal(), prefixed=True))) == expected
    chunks += [LogChunk(1, note="lost"), LogChunk(1, "a-0", b"\r60%")]
    assert rows_of(emulated(shown(chunks, Terminal(), prefixed=True))) == [*expected, "[a-0] 60%"]


def test_lines_of_several_pods_are_never_mixed():
    pieces = [(1, "a-0", b"one\ntw"), (1, "a-1", b"uno\n"), (1, "a-0", b"o\nthr"), (2, "a-0", b"again")]
    assert shown(
        [LogChunk(*piece) for piece in pieces], io.BytesIO(), prefixed=True
    ).decode().splitlines() == [
        "[a-0] one",
        "[a-1] uno",
        "[a-0] two",
        "[a-0] thr",
        "[a-0] again",
    ]


def test_containers_are_told_apart_unless_one_was_chosen():
    pieces = [LogChunk(1, "a-0/proxy", b"up\n")]
    assert shown(pieces, io.BytesIO(), chosen="a-0") == b"[a-0/proxy] up\n"
    assert shown(pieces, io.BytesIO(), chosen="a-0/proxy") == b"up\n"
