"""Why a job waits, when it will start, and what a change would do. Nothing here alters the real engine.

`situation.py` reads the engine as it stands. Whatever looks ahead runs a `ForwardSimulation`, in steps
between which the caller may do other work or give up.
"""
