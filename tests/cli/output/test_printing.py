import pytest

from dispatcher.cli.output.printing import table, time_json
from dispatcher.model.wording import duration_text


def test_columns_line_up_with_wide_letters_and_empty_cells():
    assert table(("A", "B"), [("日本", 0), ("", None)]) == ["A     B", "日本  0", "-     -"]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (-1, "0s"),
        (0.25, "0.2s"),
        (59.6, "1m"),
        (90, "1m30s"),
        (5400, "1h30m"),
        (86_459, "1d"),
        (97_200, "1d3h"),
    ],
)
def test_durations(seconds, text):
    assert duration_text(seconds) == text


def test_json_times_are_rfc_3339_in_utc():
    assert time_json(86_400.5000009) == "1970-01-02T00:00:00.500000Z"
