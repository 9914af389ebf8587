"""SecretService: sets, lists and deletes the caller's own secrets."""

from __future__ import annotations

from functools import partial

from dispatcher.api.v1 import secrets_pb2 as pb
from dispatcher.api.v1.secrets_pb2_grpc import SecretServiceServicer
from dispatcher.api.values import time_to_proto
from dispatcher.model.secrets import check_secret_name
from dispatcher.server.auth.vault import Vault
from dispatcher.server.leader.leader import Leader
from dispatcher.server.rpc.calls import Context, current_caller
from dispatcher.store.queries.secrets import list_secrets, remove_secret


class SecretService(SecretServiceServicer):
    def __init__(self, leader: Leader, vault: Vault) -> None:
        self._leader = leader
        self._vault = vault

    async def SetSecret(self, request: pb.SetSecretRequest, context: Context) -> pb.SetSecretResponse:
        await self._vault.set(current_caller(), request.name, request.value)
        return pb.SetSecretResponse()

    async def ListSecrets(self, request: pb.ListSecretsRequest, context: Context) -> pb.ListSecretsResponse:
        found = await self._leader.storage.read(list_secrets, current_caller().owner)
        return pb.ListSecretsResponse(
            secrets=[pb.Secret(name=each.name, set_at=time_to_proto(each.set_at)) for each in found]
        )

    async def DeleteSecret(
        self, request: pb.DeleteSecretRequest, context: Context
    ) -> pb.DeleteSecretResponse:
        check_secret_name("name", request.name)
        caller, now = current_caller(), self._leader.clock.now()
        await self._leader.write(
            partial(remove_secret, owner=caller.owner, name=request.name, actor=caller.name, now=now)
        )
        return pb.DeleteSecretResponse()
