"""The geometry of the report's charts. The template draws it as SVG, so the page needs no script."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 440, 150  # The size of the plot, without its labels.

_TIME_UNITS = ((86_400, "d"), (3600, "h"), (60, "m"), (1, "s"))

Tick = tuple[float, str]  # A position on an axis, and its label.


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    note: str
    area: str  # This and `line` are SVG paths.
    line: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    shaded: str  # An SVG path that covers some periods from top to bottom, or empty.


def over_time(
    title: str,
    note: str,
    times: Sequence[float],
    area: Sequence[float],
    line: Sequence[float],
    label: Callable[[float], str] = "{:,g}".format,
    highest: float = 0,
    shaded: Sequence[bool] = (),
) -> Chart:
    """Draws a step chart, where each value holds until the next time. The last time ends the chart."""
    end, highest = times[-1] or 1, max(*area, *line, highest) or 1
    xs = [time / end * WIDTH for time in times]
    unit, suffix = next((entry for entry in _TIME_UNITS if end >= 2 * entry[0]), _TIME_UNITS[-1])
    x_ticks = [(tick * unit / end * WIDTH, f"{tick:g}{suffix}") for tick in _round_steps(end / unit, 6)]
    top = highest * 1.08
    y_ticks = [(HEIGHT * (1 - tick / top), label(tick)) for tick in _round_steps(top, 4)]
    return Chart(
        title=title,
        note=note,
        area=f"{_steps(xs, area, top)}V{HEIGHT}H0Z",
        line=_steps(xs, line, top),
        x_ticks=x_ticks,
        y_ticks=y_ticks,
        shaded=f"{_steps(xs, shaded, 1)}V{HEIGHT}H0Z" if any(shaded) else "",
    )


def _steps(xs: list[float], values: Sequence[float], top: float) -> str:
    ys = [f"{HEIGHT * (1 - value / top):.1f}" for value in values]
    turns = (f"H{x:.1f}V{y}" for x, y, before in zip(xs[1:-1], ys[1:], ys, strict=False) if y != before)
    return f"M0,{ys[0]}{''.join(turns)}H{WIDTH}"


def _round_steps(highest: float, most: int) -> list[float]:
    """Returns an axis's ticks: zero, and up to `most` multiples of a round number."""
    power = 10.0 ** math.floor(math.log10(highest / most))
    step = next(power * factor for factor in (1, 2, 5, 10) if highest / (power * factor) <= most)
    return [step * count for count in range(int(highest / step) + 1)]
