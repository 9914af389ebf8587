"""Real Kubernetes control planes on loopback, with a stand-in for the kubelet."""

from tests.support.control_plane.api import Api, ApiError, eventually
from tests.support.control_plane.plane import ControlPlane
from tests.support.control_plane.programs import MissingPrograms

__all__ = ["Api", "ApiError", "ControlPlane", "MissingPrograms", "eventually"]
