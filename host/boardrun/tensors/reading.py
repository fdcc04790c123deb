"""Turns the values of iree-run-module's --input and --expected_output into arrays."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from boardrun.tensors import formats, text
from boardrun.tensors.arrays import Array
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError
from boardrun_proto.signature import SCALAR, Argument, Signature
from boardrun_proto.units import format_bytes

IGNORED = "(ignored)"


def read_inputs(specs: Sequence[str], signature: Signature, max_bytes: int) -> list[Array]:
    """The arrays that `specs` name. `model.run` checks that they fit the signature."""
    reader = _Reader("input", signature.name, signature.inputs, max_bytes)
    arrays = reader.read(specs)
    for index, array in enumerate(arrays):
        if array is None:
            raise InputError(f"{reader.describe(index)}: expected a value, got {IGNORED}")
    return [array for array in arrays if array is not None]


def read_expected_outputs(specs: Sequence[str], signature: Signature, max_bytes: int) -> list[Array | None]:
    """The arrays that `specs` name, with None for each `(ignored)`."""
    return _Reader("expected output", signature.name, signature.outputs, max_bytes).read(specs)


@dataclass
class _OpenFile:
    file: BinaryIO
    format: formats.Format
    # How far it has been read, and the tensor that ended there.
    end: int = -1
    last_index: int = 0
    last_type: TensorType | None = None


class _Reader:
    """Reads one list of values, in which a file keeps its position from one value to the next."""

    def __init__(self, role: str, function: str, arguments: Sequence[Argument], max_bytes: int) -> None:
        self._role, self._function, self._arguments, self._max_bytes = role, function, arguments, max_bytes
        self._arrays: list[Array | None] = []
        self._total_bytes = 0
        self._files: dict[Path, _OpenFile] = {}
        self._closing = ExitStack()

    def describe(self, index: int) -> str:
        name = f' ("{self._arguments[index].name}")' if index < len(self._arguments) else ""
        return f"{self._role} {index}{name} of {self._function}"

    def read(self, specs: Sequence[str]) -> list[Array | None]:
        with self._closing:
            for spec in specs:
                with self._naming_errors():
                    self._read_spec(spec.strip().strip('"'))
            for opened in self._files.values():
                self._check_used_up(opened)
        return self._arrays

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.describe(len(self._arrays))}: {error}") from None
        except OSError as error:
            problem = f"cannot read {error.filename or 'the file'}: {error.strerror}"
            raise InputError(f"{self.describe(len(self._arrays))}: {problem}") from None

    def _read_spec(self, spec: str) -> None:
        index = len(self._arrays)
        argument = self._arguments[index] if index < len(self._arguments) else None
        type_text, equals, contents = (part.strip() for part in spec.partition("="))
        if spec == IGNORED:
            self._arrays.append(None)
        elif spec.startswith(("@", "+")):
            self._read_next(self._open(spec), None)
        elif spec.startswith("*"):
            opened = self._open(spec)
            while formats.bytes_left(opened.file):
                self._read_next(opened, None)
        elif not equals and Path(spec).suffix.lower() in (".npy", ".bin"):
            raise InputError(f"expected a tensor, got {text.quoted(spec)}; a file's name takes an @ before it")
        elif equals or ("x" in spec and not (argument and argument.kind == SCALAR)):
            type_ = text.parse_type(type_text, argument.dtype if argument else None)
            if contents.startswith(("@", "+")):
                self._read_next(self._open(contents), type_)
            else:
                self._admit(type_)
                self._arrays.append(text.parse_values(contents, type_))
        else:
            self._arrays.append(self._bare_number(spec, argument))

    def _bare_number(self, spec: str, argument: Argument | None) -> Array:
        if argument is None:
            count = len(self._arguments)
            raise InputError(f"expected {count} {self._role}{'s' * (count != 1)}, got more")
        if not (spec.strip("[], ") and argument.dtype and argument.shape == ()):
            form = "a number" if argument.kind == SCALAR else "a type and values (2xf32=1,2) or @FILE.npy"
            raise InputError(f"expected {argument}, written as {form}, got {text.quoted(spec)}")
        return text.parse_values(spec, TensorType(argument.dtype, ()))

    def _admit(self, type_: TensorType) -> None:
        self._total_bytes += type_.byte_size
        if self._total_bytes > self._max_bytes:
            raise InputError(
                f"expected {self._role}s of at most {format_bytes(self._max_bytes)} in all, which is the "
                f"device's limit, got {format_bytes(self._total_bytes)} with {type_}"
            )

    def _open(self, spec: str) -> _OpenFile:
        path = named_path(spec)
        key = Path(os.path.realpath(path))
        if key not in self._files:
            format_ = formats.format_of(path)
            if not stat.S_ISREG(path.stat().st_mode):
                raise InputError(f"expected a regular file, but {path} is a folder, pipe or device")
            self._files[key] = _OpenFile(self._closing.enter_context(path.open("rb")), format_)
        if spec.startswith("@"):
            self._files[key].file.seek(0)
        return self._files[key]

    def _read_next(self, opened: _OpenFile, stated: TensorType | None) -> None:
        array = opened.format.read(opened.file, stated, self._admit)
        if opened.file.tell() > opened.end:
            opened.end, opened.last_index, opened.last_type = opened.file.tell(), len(self._arrays), stated
        self._arrays.append(array)

    def _check_used_up(self, opened: _OpenFile) -> None:
        size = opened.file.seek(0, os.SEEK_END)
        if opened.last_type and not opened.format.has_header and opened.end < size:
            earlier = " and the tensors before it" if opened.end > opened.last_type.byte_size else ""
            raise InputError(
                f"{self.describe(opened.last_index)}: expected {opened.end} bytes for "
                f"{opened.last_type}{earlier}, but {opened.file.name} has {size}"
            )


def named_path(spec: str) -> Path:
    """The file in `@FILE`, `+FILE` or `*FILE`."""
    if not spec[1:]:
        raise InputError(f"expected a file's name after {spec}, got nothing")
    # No shell expands a ~ in this place. Path.expanduser would raise for an unknown user.
    return Path(os.path.expanduser(spec[1:]))
