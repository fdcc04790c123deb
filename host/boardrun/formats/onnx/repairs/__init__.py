"""The repairs of ONNX operators. table.py lists them, and says which fault each is for."""
