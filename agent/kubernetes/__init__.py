"""The backend whose pods run on a Kubernetes cluster.

Seeing:  `client` -> `informer` -> `pods`, `nodes`, `offers`, `events`, all held by `cluster`.
Doing:   `backend` -> an `attempt` for each assignment, which keeps its `records`, makes its `workload`'s
         `objects`, steers pods by `steering`, and reads `progress` and `endings`.
"""
