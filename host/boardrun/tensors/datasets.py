"""Data sets: many samples of a function's inputs, read one at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boardrun.tensors import tensor_proto
from boardrun.tensors.archives import ARCHIVES, archive_of, listing
from boardrun.tensors.arrays import Array, check_size, type_of
from boardrun.tensors.casting import cast_array
from boardrun.tensors.text import format_value
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError
from boardrun_proto.signature import Argument, Signature, check_callable, check_inputs, describe_input

_ONNX_FOLDER = re.compile(r"test_data_set_\d+")
_MOST_SAMPLES = 10_000_000  # in one file: eight times as many as ImageNet trains on


@dataclass(frozen=True)
class InputSample:
    name: str  # for messages
    inputs: Sequence[Array]
    label: int | None = None


@dataclass(frozen=True)
class _Column:
    """One input, or the labels, of all the samples in one file."""

    name: str
    type: TensorType  # its first axis is the samples
    rows: Iterator[Array]


class DataSet:
    """Making one reads every header and label, so that bad data is refused before anything runs."""

    def __init__(self, path: Path, signature: Signature, max_bytes: int, labels: str | None, *, cast: bool) -> None:
        check_callable(signature)
        self._signature = signature
        self._max_bytes = max_bytes
        self._labels = labels
        self._cast = cast
        self.count = 0
        self.highest_label = (0, "")
        self.one_hot_widths = set[int]()
        self.shapes: set[tuple[tuple[int, ...], ...]] = set()  # of the inputs, in each kind of sample
        with _naming_errors():
            self._files = _find_files(path)
        for sample in self._samples(with_inputs=cast):  # only its values show whether a cast loses any
            self.count += 1
            self.highest_label = max(self.highest_label, (sample.label or 0, sample.name), key=lambda each: each[0])
        if not self.count:
            raise InputError(f"--data: expected samples, but {path} has none")

    def __iter__(self) -> Iterator[InputSample]:
        return self._samples(with_inputs=True)

    def _samples(self, *, with_inputs: bool) -> Iterator[InputSample]:
        for file in self._files:
            with _naming_errors(), ExitStack() as opened:
                columns = self._onnx_columns(file) if file.is_dir() else self._archive_columns(file, opened)
                count = _count(columns)
                types = self._input_types(file, columns)
                self.shapes.add(tuple(type_.shape for type_ in types))
                for index in range(count):
                    name = str(file) if file.is_dir() else f"sample {index} of {file}"
                    rows = (next(column.rows) for column in columns[: len(types)] if with_inputs)
                    inputs = [_converted(row, type_, name) for row, type_ in zip(rows, types, strict=False)]
                    yield InputSample(name, inputs, None if self._labels is None else self._label(columns[-1], name))

    def _label(self, column: _Column, name: str) -> int:
        if (row := next(column.rows)).size > 1:
            self.one_hot_widths.add(row.size)
        return read_label(row, name)

    def _archive_columns(self, file: Path, opened: ExitStack) -> list[_Column]:
        archive = ARCHIVES[file.suffix.lower()]
        entries = archive.names(file)
        if self._labels is not None and self._labels not in entries:
            raise InputError(
                f"expected the labels in an entry named {self._labels!r}, but {file} has {listing(entries)}"
            )
        wanted = [each.name for each in self._signature.inputs]
        others = [name for name in entries if name != self._labels]
        numbered = [f"arr_{index}" for index in range(len(wanted))]
        if not set(wanted) <= set(entries):
            if set(others) != set(numbered) and not len(others) == len(wanted) == 1:
                hint = (
                    "; name the labels with --labels" if self._labels is None and len(others) == len(wanted) + 1 else ""
                )
                raise InputError(f"expected entries named {listing(wanted)}, but {file} has {listing(entries)}{hint}")
            wanted = others if len(others) == 1 else numbered
        names = wanted if self._labels is None else [*wanted, self._labels]
        return [_Column(f"{file}:{name}", *opened.enter_context(archive.open_rows(file, name))) for name in names]

    def _onnx_columns(self, folder: Path) -> list[_Column]:
        """Each folder is one sample. Its files go by the tensors' names where those are the inputs', else by number."""
        wanted = [each.name for each in self._signature.inputs]
        paths = [folder / f"input_{index}.pb" for index in range(len(wanted))]
        if (folder / f"input_{len(wanted)}.pb").exists():
            raise InputError(f"expected {len(wanted)} files input_N.pb, but {folder} has more")
        found = [(path, *tensor_proto.read(path)) for path in paths]
        if sorted(name for _, name, _ in found) == sorted(wanted):
            found.sort(key=lambda each: wanted.index(each[1]))
        if self._labels is not None:
            found.append((path := folder / f"{self._labels.removesuffix('.pb')}.pb", *tensor_proto.read(path)))
        return [_Column(str(path), type_of(array[np.newaxis]), iter([array])) for path, _, array in found]

    def _input_types(self, file: Path, columns: Sequence[_Column]) -> list[TensorType]:
        types = []
        for index, (column, argument) in enumerate(zip(columns, self._signature.inputs, strict=False)):
            dtype = argument.dtype or column.type.dtype
            shape = with_batch(column.type.shape[1:], argument)
            problem = f"{describe_input(self._signature, index)}: expected samples of {argument}"
            if not argument.admits_shape(shape):
                raise InputError(f"{problem} along the first axis, but {column.name} is {column.type}")
            if dtype != column.type.dtype and not self._cast:
                raise InputError(f"{problem}, but {column.name} is {column.type.dtype}; --cast converts it")
            types.append(TensorType(dtype, shape))
        try:
            check_inputs(self._signature, types)
            check_size("a sample", sum(type_.byte_size for type_ in types), self._max_bytes)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        return types


@contextmanager
def _naming_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"--data: {error}") from None
    except OSError as error:
        raise InputError(f"--data: cannot read {error.filename or 'a file'}: {error.strerror}") from None


def _find_files(path: Path) -> list[Path]:
    if not path.is_dir():
        found = [path] if archive_of(path) and path.is_file() else []
    elif (path / "input_0.pb").exists():
        found = [path]
    else:
        inside = [each for each in path.iterdir() if not each.name.startswith(".")]  # macOS adds a hidden twin of each
        found = [each for each in inside if _ONNX_FOLDER.fullmatch(each.name) and each.is_dir()]
        found = found or [each for each in inside if archive_of(each) and not each.is_dir()]
    if not found:
        raise InputError(
            f"expected a .npz or .safetensors file, a folder of them, or ONNX's test_data_set_N folders, got {path}"
        )
    return sorted(found, key=lambda each: re.sub(r"\d+", lambda digits: digits[0].zfill(20), each.name))


def _count(columns: Sequence[_Column]) -> int:
    for column in columns:
        if not column.type.shape:
            raise InputError(f"expected a first axis of samples, but {column.name} is {column.type}")
        if (count := column.type.shape[0]) != (first := columns[0].type.shape[0]):
            raise InputError(
                f"expected entries of equal length, but {columns[0].name} has {first} samples, "
                f"and {column.name} has {count}"
            )
    count = columns[0].type.shape[0] if columns else 0
    if count > _MOST_SAMPLES:
        raise InputError(f"expected at most {_MOST_SAMPLES:,} samples, but {columns[0].name} has {count:,}")
    if count > 1 and not any(column.type.byte_size for column in columns):
        raise InputError(f"expected samples with values, but {columns[0].name} is {columns[0].type}")
    return count


def with_batch(shape: tuple[int, ...], argument: Argument) -> tuple[int, ...]:
    return (1, *shape) if argument.shape is not None and len(argument.shape) == len(shape) + 1 else shape


def _converted(row: Array, type_: TensorType, name: str) -> Array:
    try:
        return cast_array(row, type_.dtype).reshape(type_.shape)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def read_label(row: Array, name: str) -> int:
    values = row.reshape(-1).real.astype(np.float64)
    if values.size > 1 and np.count_nonzero(values) == 1 == values.sum():
        return int(values.argmax())
    if values.size != 1 or not (0 <= values[0] < 2**53 and values[0].is_integer()):
        found = format_value(row.flat[0]) if values.size == 1 else type_of(row)
        raise InputError(f"expected a label that is a whole number from 0, or one-hot, but {name} has {found}")
    return int(values[0])
