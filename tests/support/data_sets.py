"""Reads data for one input, without a model."""

from pathlib import Path

import numpy as np

from boardrun.tensors.datasets import DataSet
from boardrun.tensors.reading import read_inputs
from boardrun.tensors.scaling import Scaling
from boardrun_proto.signature import Argument, Quantization, Signature


def taking(shape, dtype="float32", scale=None, zero_point=0):
    quantization = Quantization(scale, zero_point) if scale else None
    return Signature("main", (Argument("x", shape, dtype, quantization),), ())


def read_input(spec, signature, *, cast=False, mean=None, std=None):
    (array,) = read_inputs([spec], signature, 1 << 30, cast=cast, scaling=Scaling.of(mean, std))
    return array


def open_set(path, signature, labels=None, *, cast=False, mean=None, std=None):
    return DataSet(Path(path), signature, 1 << 30, labels, cast=cast, scaling=Scaling.of(mean, std))


def read_set(*arguments, **options):
    """Returns the inputs of all samples, joined along their batch axis, and their labels."""
    samples = list(open_set(*arguments, **options))
    return np.concatenate([sample.inputs[0] for sample in samples]), [sample.label for sample in samples]
