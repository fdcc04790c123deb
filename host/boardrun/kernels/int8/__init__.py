"""Writes a kernel in C for each quantized layer. docs/reference/kernels.md explains how."""
