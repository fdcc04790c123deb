"""Emulated machines: their images, and the QEMU processes that run them."""
