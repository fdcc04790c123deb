"""The gRPC server, and who may use it."""
