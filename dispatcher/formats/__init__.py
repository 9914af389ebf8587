"""Reading and writing job files, fleet files, scenarios and Kubernetes manifests.

Start at `jobs.py`, `fleet.py` or `scenario.py`, one for each kind of file. `submission.py` is what the server
does with a job that it is sent.
"""
