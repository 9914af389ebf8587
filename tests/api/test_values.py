import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dispatcher.api.v1.audit_pb2 import ListDecisionsRequest
from dispatcher.api.v1.types_pb2 import JobSpec
from dispatcher.api.values import duration_to_proto, read_duration, read_time, time_to_proto
from dispatcher.model.errors import Invalid


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.floats(min_value=-3e11, max_value=3e11))
def test_durations_keep_their_value(seconds):
    message = JobSpec(grace=duration_to_proto(seconds))
    assert read_duration(message, "grace") == pytest.approx(seconds, rel=1e-15, abs=1e-9)


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.floats(min_value=1e9, max_value=2e11))
def test_times_of_our_age_are_exact(time):
    assert read_time(ListDecisionsRequest(since=time_to_proto(time)), "since") == time


@pytest.mark.parametrize("convert", [duration_to_proto, time_to_proto])
@pytest.mark.parametrize("value", [1e12, -1e12, math.inf, math.nan])
def test_what_protobuf_cannot_hold_is_invalid(convert, value):
    with pytest.raises(Invalid):
        convert(value)


@pytest.mark.parametrize("since", [{"seconds": 2**62}, {"nanos": -1}, {"nanos": 10**9}])
def test_a_time_out_of_range_names_its_field(since):
    with pytest.raises(Invalid, match=r"^since: "):
        read_time(ListDecisionsRequest(since=since), "since")
