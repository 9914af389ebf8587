"""Why a job waits, when it will start, and what would happen if. Nothing here changes the engine.

`situation` reads the engine as it stands. All that looks ahead does so on a `simulation`, in steps
between which the caller may do other work, or give up.
"""
