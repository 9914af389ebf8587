"""The part of a log that a page keeps."""

from dispatcher.web.display.log_view import LogEnd, markup_of


def shown(data, most_bytes, step=1000):
    end = LogEnd(most_bytes)
    for start in range(0, len(data), step):
        end.add(data[start : start + step])
    return str(markup_of(end.lines())), end.cut


def test_a_progress_bar_s_earlier_states_take_no_room():
    bar = b"".join(b"\r%6d/100000" % n for n in range(100_001))
    assert shown(b"start\n" + bar + b"\r\nend", 10_000) == ("start\n100000/100000\nend", False)


def test_the_newest_is_kept_of_many_lines_and_of_one_long_one():
    assert shown(b"old\n" * 999 + b"new\n", 9) == ("old\nnew", True)
    assert shown(b"x" * 9999 + b"error", 7) == ("xxerror", True)


def test_any_colour_becomes_a_class_and_text_stays_text():
    markup, _ = shown(b"\x1b[1;38;2;255;0;0;44m<b>\x1b[0m&", 99)
    assert markup in [f'<span class="fg-{red} bg-4 bold">&lt;b&gt;</span>&amp;' for red in (1, 9)]
