"""Repairs of a model in linalg, arith and math on tensors, which is what IREE makes of every format."""
