"""The host's part of the `offload` engine: it builds the monitor, and starts one for each worker."""
