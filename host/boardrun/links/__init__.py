"""From an address to an agent that is ready for gRPC. A new scheme is a module here, and a line in schemes.py."""
