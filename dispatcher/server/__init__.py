"""The dispatcher as a service. Each part imports only those that are listed after it.

server.py   starts and stops everything else
services/   the gRPC services, one file for each
offline/    admin commands that work on the database without a dispatcher
notifications/  sending the outbox to channels
explain/    why a job waits, start estimates and dry runs
history/    usage reports and exports
logs/       pods' output, relayed from agents
measurements/  what pods really use
tunnels/    commands in pods and forwarded ports, relayed between callers and agents
agents/     the streams to the clusters' agents
jobs/       submitting, selecting and watching jobs
files/      uploads, outputs and whole logs, in a folder or in S3
rpc/        what all gRPC calls share
auth/       tokens, sign-on, permissions, secrets and the server's key
leader/     the lease, and the loop that runs the engine and commits every change
runtime/    configuration, the clock, ids, and the sharing of the event loop
"""

from dispatcher.server.offline.database import migrate_offline, recover_offline
from dispatcher.server.offline.tokens import create_token_offline, list_tokens_offline, revoke_token_offline
from dispatcher.server.runtime.config import ServerConfig, SignOnConfig
from dispatcher.server.server import Server

__all__ = [
    "Server",
    "ServerConfig",
    "SignOnConfig",
    "create_token_offline",
    "list_tokens_offline",
    "migrate_offline",
    "recover_offline",
    "revoke_token_offline",
]
