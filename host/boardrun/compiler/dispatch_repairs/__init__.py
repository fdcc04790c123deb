"""Repairs of how IREE orders kernels and shares their memory. They are made once its dispatches are formed."""
