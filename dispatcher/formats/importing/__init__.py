"""Turns Kueue's and Volcano's objects into a fleet. `convert.py` is the way in."""
