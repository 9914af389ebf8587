"""The SVG paths of a queue's chart, in a box that the page stretches to fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from dispatcher.web.queue_history import Series

WIDTH, HEIGHT = 1000, 100
_HEADROOM = 4


class Chart(NamedTuple):
    area: str  # this and the next two are SVG paths
    allocated: str
    deserved: str
    highest: float
    seconds: float  # the time that the chart covers


def chart_of(series: Series, now: float) -> Chart:
    start = series.times[0]
    seconds = max(now - start, 1)
    xs = [round((time - start) / seconds * WIDTH) for time in series.times] + [WIDTH]
    highest = max((v for v in (*series.allocated, *series.deserved) if not math.isnan(v)), default=0)
    allocated, deserved = (_segments(xs, values, highest or 1) for values in series[1:])
    return Chart(
        area="".join(f"{path}V{HEIGHT}H{left}Z" for left, path in allocated),
        allocated="".join(path for _, path in allocated),
        deserved="".join(path for _, path in deserved),
        highest=highest,
        seconds=seconds,
    )


def _segments(xs: Sequence[int], values: Sequence[float], highest: float) -> list[tuple[int, str]]:
    """Returns the left edge and the stepped path of each stretch of values that has no gap."""
    scale = (HEIGHT - _HEADROOM) / highest
    ys = [None if math.isnan(value) else round(HEIGHT - value * scale) for value in values]
    segments: list[tuple[int, str]] = []
    place, joined = 0, False
    for y, alike in groupby(ys):
        left, place = xs[place], place + len(list(alike))
        if y is not None and joined:
            segments[-1] = (segments[-1][0], f"{segments[-1][1]}V{y}H{xs[place]}")
        elif y is not None:
            segments.append((left, f"M{left},{y}H{xs[place]}"))
        joined = y is not None
    return segments
