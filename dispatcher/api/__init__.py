"""The gRPC API: generated code in `v1`, conversion to and from the model, and how to connect."""

import os

# gRPC's C core logs failed handshakes and closed connections to stderr, where they would hide our own
# messages. It reads this variable when it starts, which is after this package is imported.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
