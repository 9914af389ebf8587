"""The gRPC API, and what the processes at its two ends share.

v1/                                  the code that is generated from `proto/`
addresses, connection, certificates  how to reach a dispatcher, and trust it
errors, tunnels                      refusals as statuses, and one end of a tunnel
views                                what callers are shown of jobs and tokens
logs, private_files                  a process's own log, and its keys and tokens on disk
messages, values                     what the conversions are built from

Each of the other modules converts one part of the model to and from protobuf.
"""

import os

# gRPC's C core logs failed handshakes and closed connections to stderr, where they would hide our own
# messages. It reads this variable when it starts, which is after this package is imported.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
