"""Gives a graph's products with weights of 8 or 4 bits to boardrun's kernels for those."""
