"""Cores that the host drives from outside. The monitor runs here, and only a small launcher is on the core."""
