"""Whole jobs on models and devices. Each command calls one of them."""
