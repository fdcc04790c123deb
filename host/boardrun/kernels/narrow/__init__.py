"""Kernels for products whose weights have 8 or 4 bits, and whose input has no scale until the call."""
