"""Cores that run kernels for an agent on this host: their monitors, QEMU, RTL, GDB servers and plain Linux boards."""
