"""The gRPC services of proto/. `calls.Gate` has admitted a call before it gets here."""
