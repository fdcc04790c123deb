"""The samples that `Model.verify` is given: a file or a folder of them, or any iterable of inputs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from boardrun.client import inputs
from boardrun.compiler.options import PathLike
from boardrun.tensors.arrays import Array, type_of
from boardrun.tensors.casting import cast_array
from boardrun.tensors.datasets import DataSet, InputSample, read_label, with_batch
from boardrun.transport.session import Session
from boardrun.verification.accuracy import Accuracy
from boardrun_proto.errors import InputError
from boardrun_proto.signature import Signature, check_inputs, describe_input
from boardrun_proto.text import brief


@dataclass(frozen=True)
class GivenSamples:
    samples: Iterable[InputSample]  # which can be read once
    count: int | None  # unknown for a generator without labels
    accuracy: Accuracy | None  # if they have labels
    files: Sequence[Path] = ()


def open_samples(
    data: PathLike | Iterable[Any],
    labels: str | Iterable[Any] | None,
    signature: Signature,
    session: Session,
    *,
    cast: bool,
) -> GivenSamples:
    """Refuses bad labels and a bad file at once. A bad sample of an iterable is refused when its turn comes."""
    if isinstance(data, str | os.PathLike):
        entry = labels if isinstance(labels, str) else None
        found = DataSet(Path(data), signature, session.info.limits["max_tensor_bytes"], entry, cast=cast)
        accuracy = None if entry is None else Accuracy(*found.highest_label, found.one_hot_widths)
        given = GivenSamples(found, found.count, accuracy, [Path(data)])
    elif isinstance(labels, str):
        raise InputError(f"labels: expected a class for each sample, got the name {labels!r}, but data is no file")
    elif isinstance(data, Iterable) and not isinstance(data, Mapping | bytes):
        count = len(data) if isinstance(data, Sized) else None
        given = GivenSamples(_converted(data, signature, session, cast), count, None)
    else:
        raise InputError(f"data: expected a path, or an iterable with the inputs of each sample, got {brief(data)}")
    return given if labels is None or isinstance(labels, str) else _with_labels(given, labels)


def _converted(data: Iterable[Any], signature: Signature, session: Session, cast: bool) -> Iterator[InputSample]:
    number = -1
    for number, item in enumerate(data):
        name = f"sample {number}"
        try:
            values = inputs.as_arrays(inputs.bind(signature, inputs.inputs_of(item), session))
            arrays = [_fitted(array, signature, index, cast) for index, array in enumerate(values)]
            check_inputs(signature, list(map(type_of, arrays)))
        except InputError as error:
            raise InputError(f"data: {name}: {error}") from None
        yield InputSample(name, arrays)
    if number < 0:
        raise InputError("data: expected samples, got none")


def _fitted(array: Array, signature: Signature, index: int, cast: bool) -> Array:
    """As in a file, a sample may lack the first axis of its input."""
    argument = signature.inputs[index]
    if argument.dtype and argument.dtype != array.dtype.name:
        if not cast:
            found = array.dtype.name
            raise InputError(
                f"{describe_input(signature, index)}: expected {argument}, got {found}; cast=True converts it"
            )
        array = cast_array(array, argument.dtype)
    return array.reshape(with_batch(array.shape, argument))


def _with_labels(given: GivenSamples, labels: Iterable[Any]) -> GivenSamples:
    classes, accuracy = _read_labels(labels)
    if given.count is not None and given.count != len(classes):
        raise InputError(f"labels: expected one for each of the {given.count:,} samples, got {len(classes):,}")

    def labelled() -> Iterator[InputSample]:
        count = 0
        for count, sample in enumerate(given.samples, start=1):
            if count > len(classes):
                raise InputError(f"labels: expected one for each sample, got only {len(classes):,}")
            yield replace(sample, label=classes[count - 1])
        if count < len(classes):
            raise InputError(f"labels: expected one for each of the {count:,} samples, got {len(classes):,}")

    return GivenSamples(labelled(), len(classes), accuracy, given.files)


def _read_labels(labels: Iterable[Any]) -> tuple[list[int], Accuracy]:
    if not isinstance(labels, Iterable) or isinstance(labels, Mapping | bytes):
        raise InputError(f"labels: expected a class for each sample, got {brief(labels)}")
    classes = []
    one_hot_widths = set()
    for number, label in enumerate(labels):
        row = np.asarray(label)
        if row.dtype.kind in "OSU":
            raise InputError(f"labels: expected the number of a class, but sample {number} has {brief(label)}")
        classes.append(read_label(row, f"sample {number}"))
        if row.size > 1:
            one_hot_widths.add(row.size)
    if not classes:
        raise InputError("labels: expected a class for each sample, got none")
    highest = max(classes)
    return classes, Accuracy(highest, f"sample {classes.index(highest)}", one_hot_widths)
