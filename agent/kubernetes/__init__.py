"""The backend whose pods run on a Kubernetes cluster.

`cache` watches the cluster through `api`. `backend` gives each assignment a controller from `attempts`, which
creates the job's objects with a scheduling gate and then pins each pod to the node booked for it. `records`
keeps what must survive a restart, and `logs` reads the pods' output.
"""
