"""The local backend, whose pods are processes on the agent's machine.

Each pod has a detached `supervisor`, so that it outlives the agent. The agent and the supervisors share state
only through the files of `records`.
"""
