"""Gives the quantized layers of an ONNX model to boardrun's own int8 kernels.

It works on the rewritten graph, in which sizes are known and most QLinear operators stand between quantizers.
"""
