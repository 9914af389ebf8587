"""What all gRPC calls share: the interceptor, the current caller and stream, and paging."""
