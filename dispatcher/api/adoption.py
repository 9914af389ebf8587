"""Adopted jobs and their origins, to and from protobuf."""

from __future__ import annotations

from dispatcher.api.messages import MessageMap
from dispatcher.api.v1 import adoption_pb2, types_pb2
from dispatcher.model.adoption import AdoptedJob, Origin, RoleCounts

ROLE_COUNTS = MessageMap(RoleCounts, types_pb2.RoleCounts)
ORIGINS = MessageMap(Origin, types_pb2.Origin)
ADOPTED_JOBS = MessageMap(AdoptedJob, adoption_pb2.AdoptedJob)
