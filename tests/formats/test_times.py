import time
from datetime import datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dispatcher.formats.parsing.times import parse_time
from dispatcher.model.errors import Invalid

NOW = datetime.fromisoformat("2026-03-20T12:00+01:00").timestamp()


@pytest.fixture(autouse=True)
def central_european_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


SPELLINGS = {
    "2026-03-14T00:00": [
        "2026-03-14",
        "2026-3-14",
        "2026/03/14",
        "20260314",
        "14.03.2026",
        "14/3/2026",
        "03/14/2026",
        "14 mar 2026",
        "March 14, 2026",
        "14-Mar-2026",
        " 2026-03-14 ",
    ],
    "2026-03-03T00:00": ["03/03/2026"],
    "2026-03-14T14:30": [
        "2026-03-14 14:30",
        "2026-03-14t14:30:00",
        "2026-03-14T13:30:00Z",
        "2026-03-14 13:30 utc",
        "2026-03-14T08:30:00.000000000-05:00",
        "2026-03-14 15:30:00 +0200",
        "2026/3/14 2:30 pm",
        "14 March 2026 14:30",
        "1773495000",
    ],
    "2026-03-20T09:00": [
        "9:00",
        "09:00:00",
        "9am",
        "9 AM",
        "08:00Z",
        "today 9:00",
        "3h",
        "3H",
        "3h ago",
        "-3h",
        "2h60m",
        "10800",
        "3 hours ago",
        "180 min",
    ],
    "2026-03-20T12:00": ["now", "0"],
    "2026-03-20T00:00": ["today"],
    "2026-03-19T00:00": ["Yesterday"],
    "2026-03-13T12:00": ["1w", "7d", "7 days ago"],
}


@pytest.mark.parametrize(
    ("text", "local"), [(text, local) for local, texts in SPELLINGS.items() for text in texts]
)
def test_spellings(text, local):
    assert parse_time(text, NOW) == datetime.fromisoformat(f"{local}+01:00").timestamp()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/04/2026", "write 2026-03-04 or 2026-04-03"),
        ("2026", "a year or seconds"),
        ("2026-10-25 02:30", "clocks went back"),
        ("0001-01-01", "out of range"),
        *(
            (text, "is not a date")
            for text in ("", "soon", "2026-02-30", "25:00", "3M", "2026-03-14+02:00", "9" * 400 + "w")
        ),
    ],
)
def test_refusals_name_their_cause(text, cause):
    with pytest.raises(Invalid, match=cause):
        parse_time(text, NOW)


@settings(
    derandomize=True,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.datetimes(datetime(1971, 1, 1), datetime(9000, 1, 1)), st.sampled_from(["Z", "+05:30", "-08:00"]))
def test_every_rfc_3339_time_is_read(moment, zone):
    text = moment.isoformat() + zone
    assert parse_time(text, NOW) == datetime.fromisoformat(text).timestamp()
