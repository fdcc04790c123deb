"""The formats of files that hold tensors one after another, chosen by suffix."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from boardrun.tensors import npy
from boardrun.tensors.arrays import Array, from_bytes, to_bytes
from boardrun.tensors.npy import Admit, Source
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError

# These say that a file is raw bytes. Any other suffix is taken as raw only after a type.
RAW_SUFFIXES = (".bin", ".dat")


@dataclass(frozen=True)
class Format:
    # Reads the next tensor, given the type that the user wrote before `=`, if any.
    read: Callable[[IO[bytes], TensorType | None, Admit], Array]
    write: Callable[[IO[bytes], Array], object]
    # Without a header, bytes left over are the only sign of a wrong shape or dtype.
    has_header: bool


def bytes_left(file: IO[bytes]) -> int:
    return _source(file).bytes_left


def _source(file: IO[bytes]) -> Source:
    return Source(file, os.fstat(file.fileno()).st_size, file.name)


def _read_raw(file: IO[bytes], stated: TensorType | None, admit: Admit) -> Array:
    if stated is None:
        raise InputError(
            f"expected a .npy, .npz or .safetensors file, got {file.name}; "
            "for raw bytes, give the type too, as in 2x3xf32=@FILE"
        )
    admit(stated)
    return from_bytes(_source(file).read_data(stated.byte_size, stated), stated)


def _read_npy(file: IO[bytes], stated: TensorType | None, admit: Admit) -> Array:
    source = _source(file)
    array = npy.read(source, stated, admit)
    end = file.tell()
    if file.read(len(npy.MAGIC)) not in (b"", npy.MAGIC):
        raise InputError(f"expected {file.name} to end at byte {end}, as its header says, but it has {source.size}")
    file.seek(end)
    return array


RAW = Format(_read_raw, lambda file, array: file.write(to_bytes(array)), has_header=False)
_BY_SUFFIX = {".npy": Format(_read_npy, npy.write, has_header=True)}


def format_of(path: Path) -> Format:
    return _BY_SUFFIX.get(path.suffix.lower(), RAW)
