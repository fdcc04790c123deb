"""Compiling models on the host, for one device."""
