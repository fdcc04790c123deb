"""Tests of the int8 kernels, which run them without IREE."""
