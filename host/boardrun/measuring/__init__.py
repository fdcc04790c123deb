"""Benchmarks and profiles: making them, saving them and comparing them."""
