"""Lays out a pipeline from left to right, with each stage in the column after the last that it waits for."""

from __future__ import annotations

from collections import Counter
from graphlib import TopologicalSorter
from typing import NamedTuple

from dispatcher.store.queries.pipelines import Pipeline, Stage

_WIDTH, _HEIGHT = 150, 46  # of a box
_COLUMN, _ROW = 200, 58
_MARGIN = 2
_MOST_LETTERS = 16


class Box(NamedTuple):
    x: int
    y: int
    name: str
    label: str  # The name, shortened to fit.
    state: str  # In lower case, for its colour.
    status: str
    address: str
    is_here: bool


class Arrow(NamedTuple):
    path: str
    when: str
    title: str


class Drawing(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    arrows: list[Arrow]
    box_width: int = _WIDTH
    box_height: int = _HEIGHT


def draw(pipeline: Pipeline) -> Drawing:
    earlier: dict[str, list[str]] = {key: [] for key in pipeline.stages}
    for first, second in pipeline.edges:
        earlier[second].append(first)
    columns: dict[str, int] = {}
    for key in TopologicalSorter(earlier).static_order():
        columns[key] = max((columns[each] + 1 for each in earlier[key]), default=0)
    heights, rows = Counter(columns.values()), Counter[int]()
    tallest = max(heights.values())
    boxes = {}
    for key, column in columns.items():
        y = _MARGIN + rows[column] * _ROW + (tallest - heights[column]) * _ROW // 2
        boxes[key] = _box(pipeline.stages[key], _MARGIN + column * _COLUMN, y, is_here=key == pipeline.here)
        rows[column] += 1
    arrows = [_arrow(boxes[first], boxes[second], when) for (first, second), when in pipeline.edges.items()]
    width = 2 * _MARGIN + max(heights) * _COLUMN + _WIDTH
    return Drawing(width, 2 * _MARGIN + tallest * _ROW, list(boxes.values()), arrows)


def _box(stage: Stage, x: int, y: int, *, is_here: bool) -> Box:
    state, status, address = stage.state, stage.state, stage.job and f"/jobs/{stage.job}"
    if sweep := stage.sweep:
        state, address = sweep.outcome or "", f"/sweeps/{sweep.id}"
        status = f"{state}, {sweep.copies:,} in all" if state else f"{sweep.live:,} of {sweep.copies:,} left"
    name, half = stage.name, _MOST_LETTERS // 2
    label = name if len(name) <= _MOST_LETTERS else f"{name[:half]}…{name[1 - half :]}"
    return Box(x, y, name, label, state.lower(), status or "Not ended", address, is_here)


def _arrow(first: Box, second: Box, when: str) -> Arrow:
    """An arrow that skips a column dips below its row, so that it does not seem to join the box there."""
    x, y, to_x, to_y = first.x + _WIDTH, first.y + _HEIGHT // 2, second.x, second.y + _HEIGHT // 2
    bend = (_COLUMN - _WIDTH) // 2
    path = f"M{x} {y}"
    if second.x - first.x > _COLUMN:
        lane = first.y + (_HEIGHT + _ROW) // 2
        path += f"C{x + bend} {y} {x + bend} {lane} {x + 2 * bend} {lane}H{to_x - 2 * bend}"
        x, y = to_x - 2 * bend, lane
    path += f"C{x + bend} {y} {to_x - bend} {to_y} {to_x} {to_y}m-6 -4l6 4l-6 4"
    return Arrow(path, when, f"{second.name} runs once {first.name} has {when}")
