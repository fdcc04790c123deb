"""Tensors on the host: arrays, their bytes, their text and their files."""
