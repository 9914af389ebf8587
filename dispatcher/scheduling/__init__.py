"""The engine: events and the time go in, changes and the decisions behind them come out.

Start at `engine.py` for the events, and at `cycle/scheduling_cycle.py` for how a decision is made.
"""

from dispatcher.scheduling.engine import Engine

__all__ = ["Engine"]
