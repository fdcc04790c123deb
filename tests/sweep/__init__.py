"""Seeded models of one or a few operators, held against onnxruntime and LiteRT's reference kernels."""
