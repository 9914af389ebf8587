"""What a test does when a program that it needs is not installed."""

import os

import pytest


def give_up(hint):
    (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(hint)
