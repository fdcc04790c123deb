"""Runs on the board, as root. Holds six of a Cortex-A53's seven counters until its input ends."""

import ctypes
import sys

PERF_EVENT_OPEN, ANY_PROCESS, CPU, NO_GROUP = 241, -1, 0, -1
cycles_event = (ctypes.c_uint32 * 16)(0, 64)  # a perf_event_attr with only its type and size
for _ in range(6):
    arguments = map(ctypes.c_long, (ANY_PROCESS, CPU, NO_GROUP, 0))
    assert ctypes.CDLL(None).syscall(PERF_EVENT_OPEN, cycles_event, *arguments) >= 0
print("crowded", flush=True)
sys.stdin.read()
