"""PyTorch's exported programs, which are compiled by way of ONNX.

archive.py, vetting.py, program.py and what they import read a file without PyTorch, and run nothing that it holds.
"""
