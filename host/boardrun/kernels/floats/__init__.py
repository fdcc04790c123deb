"""Writes a kernel in C for each layer of float32. docs/reference/float-kernels.md explains how."""
