import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.formats.parsing.durations import parse_duration
from dispatcher.formats.parsing.quantities import parse_quantity, warning_about
from dispatcher.model.errors import Invalid
from dispatcher.model.limits import MAX_DURATION
from dispatcher.model.resources import GPU, MAX_AMOUNT, format_amount

seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("resource", "value", "amount"),
    [
        ("cpu", "500m", 500),
        ("cpu", 2, 2000),
        ("cpu", 1.1, 1100),
        ("cpu", "2.007", 2007),  # a float would round up to 2008
        ("cpu", "1n", 1),
        ("cpu", "010", 10_000),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "1G", 10**9),
        ("memory", "12e6", 12_000_000),
        (GPU, "0.5", 1),
    ],
)
def test_quantities_are_exact_and_round_up(resource, value, amount):
    assert parse_quantity(resource, value) == amount


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("1GB", "write 1G .* or 1Gi"),
        ("2 gib", "write 2Gi"),
        ("4KB", "write 4k .* or 4Ki"),
        ("-1", "negative"),
        ("1e999", "too large"),
        ("1e999999999", "not a quantity"),
        ("1,5", "not a quantity"),
        (math.nan, "not a quantity"),
        (True, "must be a quantity"),
    ],
)
def test_a_bad_quantity_names_its_cure(value, words):
    with pytest.raises(Invalid, match=words):
        parse_quantity("memory", value)


def test_likely_slips_get_a_warning():
    assert "100Mi" in warning_about("memory", "100m")
    assert "32Gi" in warning_about("memory", 32)
    assert "rounded up to 1" in warning_about(GPU, 0.5)
    assert GPU in warning_about("gpus", 1)
    assert [warning_about(*each) for each in [("cpu", "100m"), ("memory", "0.1Gi"), (GPU, 0)]] == [None] * 3


@seeded
@given(
    st.integers(0, 999), st.integers(0, 9999), st.sampled_from([("Ki", 2**10), ("G", 10**9), ("Ti", 2**40)])
)
def test_a_quantity_is_the_least_integer_that_covers_it(whole, part, unit):
    exact = (whole + Fraction(part, 10_000)) * unit[1]
    assert 0 <= parse_quantity("memory", f"{whole}.{part:04d}{unit[0]}") - exact < 1


@seeded
@given(st.integers(0, MAX_AMOUNT))
def test_cpu_reads_back_as_it_is_shown(millicores):
    assert parse_quantity("cpu", format_amount("cpu", millicores)) == millicores


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (90, 90),
        ("1.5", 1.5),
        ("010", 10),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("2D", 172_800),
        ("0.1h", 360),
        ("250ms", 0.25),
        ("02:00:30", 7230),
        ("48:00:00", 172_800),
        ("1-12:00:00", 129_600),
        ("1-0:30", 88_200),
    ],
)
def test_durations(value, seconds):
    assert parse_duration(value) == seconds


@pytest.mark.parametrize(
    "value", ["1:30", "1:60:00", "1-12", "", "1h30", "30m1h", "1M", "-5", "inf", "1e999", "9999d", True, None]
)
def test_an_unclear_duration_is_refused(value):
    with pytest.raises(Invalid, match="duration"):
        parse_duration(value)


@seeded
@given(st.tuples(*[st.integers(0, 500)] * 4))
def test_a_durations_parts_add_up(parts):
    days, hours, minutes, seconds = parts
    assert (
        parse_duration("{}d{}h{}m{}s".format(*parts)) == ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    )


@seeded
@given(st.text("0123456789.eE+-_ dhmsKGiB٣", max_size=8))
def test_any_text_is_within_the_limits_or_refused(text):
    for parse, most in ((parse_duration, MAX_DURATION), (lambda v: parse_quantity("cpu", v), MAX_AMOUNT)):
        try:
            assert 0 <= parse(text) <= most
        except Invalid as error:
            assert error.problem
