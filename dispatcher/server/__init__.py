"""The dispatcher as a service: the loop around the engine, its gRPC services, and access to them."""

from dispatcher.server.offline.database import migrate_offline, recover_offline
from dispatcher.server.offline.tokens import create_token_offline, list_tokens_offline, revoke_token_offline
from dispatcher.server.runtime.config import ServerConfig
from dispatcher.server.server import Server

__all__ = [
    "Server",
    "ServerConfig",
    "create_token_offline",
    "list_tokens_offline",
    "migrate_offline",
    "recover_offline",
    "revoke_token_offline",
]
