"""Data sets: many samples of a function's inputs, with their labels, read a few at a time."""

from boardrun.tensors.datasets.data_set import DataSet, InputSample

__all__ = ["DataSet", "InputSample"]
