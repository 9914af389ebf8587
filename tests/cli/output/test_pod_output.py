import io

from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.cli.output.pod_output import PodOutput
from dispatcher.model.logs import LogChunk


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


@settings(max_examples=30)
@given(st.lists(st.binary()))
def test_a_pipe_gets_one_pods_bytes_as_they_are(pieces):
    assert shown(pieces, io.BytesIO()) == b"".join(pieces)


@given(
    st.lists(st.binary() | st.sampled_from([b"\r", b"\n", b"\x1b", "\x9b\u202eé".encode()])), st.booleans()
)
def test_a_terminal_gets_only_text_however_the_bytes_are_cut(pieces, prefixed):
    screen = shown(pieces, Terminal(), prefixed)
    assert screen.decode().replace("\n", "").replace("\t", "").isprintable()
    assert screen == shown([bytes([byte]) for byte in b"".join(pieces)], Terminal(), prefixed)


def test_a_terminal_shows_what_was_there():
    written = "é\tb\r\n\x1b]0;title\x07 10%\r20%\x9b".encode() + b"\xff"
    assert shown([written], Terminal()).decode() == "é\tb\n\\x1b]0;title\\x07 10%\n20%\\x9b\\xff\n"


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
