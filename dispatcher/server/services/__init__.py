"""The gRPC services of proto/. `rpc/interceptor.py` has authorized a call before it gets here."""
