"""What one agent accepts. Each limit is announced in DeviceInfo.limits."""

MAX_WAITING = 64
MAX_MODELS = 64  # each is a process
MAX_ALLOCATIONS = 16384  # each is a mapping, and Linux allows a process 65530
MAX_MUTABLE_ALLOCATIONS = 1024  # each is also a file, with two descriptors
MAX_THREADS = 64  # IREE's task executor has no more workers
MAX_RUNS = 100_000
MAX_EVENTS = 16
