"""Starting and killing the processes of a pod. Supervisors import this package, so it imports nothing."""
