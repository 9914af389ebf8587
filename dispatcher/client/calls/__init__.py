"""Describes each call as a request and a function that reads its answer.

The blocking and asynchronous clients share these, and differ only in how they send them.
"""
