"""The gRPC API: generated code in `v1`, conversion to and from the model, and how to connect."""

import os

# gRPC's C core writes failed handshakes and closed connections to stderr, where they would bury our
# own account of them. It reads this when it starts, and importing this package comes before that.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
