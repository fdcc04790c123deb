"""The repairs of TFLite operators. table.py lists them, and says which fault each is for."""
