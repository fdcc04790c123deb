"""The formats of tensor files, chosen by suffix. A file may hold several tensors, one after another."""

import math
import os
import tokenize
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from boardrun.tensors.arrays import Array, from_bytes, numpy_dtype, to_bytes
from boardrun_proto import dtypes
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError

# Takes a tensor's type before its data is read, and raises InputError to refuse it.
Admit = Callable[[TensorType], None]


@dataclass(frozen=True)
class Format:
    # Reads the next tensor, given the type that the user wrote before `=`, if any.
    read: Callable[[BinaryIO, TensorType | None, Admit], Array]
    write: Callable[[BinaryIO, Array], object]
    # Whether a tensor of this dtype reads back as what it was.
    holds: Callable[[str], bool]
    # Without a header, bytes left over are the only sign of a wrong shape or dtype.
    has_header: bool


def bytes_left(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def _read_data(file: BinaryIO, size: int, type_: TensorType) -> Array:
    if bytes_left(file) < size:
        start = f" after byte {file.tell()}" if file.tell() else ""
        raise InputError(f"expected {size} bytes for {type_}, but {file.name} has {bytes_left(file)}{start}")
    return np.fromfile(file, np.uint8, size)


def _read_raw(file: BinaryIO, stated: TensorType | None, admit: Admit) -> Array:
    if stated is None:
        raise InputError(
            f"expected a .npy file, got {file.name}; for raw bytes, give the type too, as in 2x3xf32=@FILE"
        )
    admit(stated)
    return from_bytes(_read_data(file, stated.byte_size, stated), stated)


_NPY_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


def _read_npy(file: BinaryIO, stated: TensorType | None, admit: Admit) -> Array:
    # Not np.load, which allocates whatever the header claims.
    if not bytes_left(file):
        raise InputError(f"expected an array, but {file.name} {'has no more' if file.tell() else 'is empty'}")
    try:
        version = npy.read_magic(file)
        if version not in _NPY_HEADER_READERS:
            raise ValueError(f"its version is {version[0]}.{version[1]}, not 1.0 or 2.0")
        shape, fortran_order, stored = _NPY_HEADER_READERS[version](file)
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        reason = str(error).partition("\n")[0][:200]
        if "'<f1'" in reason:
            reason = "NumPy cannot read back the float8_e5m2 that it saves; use array.tofile() instead"
        raise InputError(f"expected a NumPy array in {file.name}, got something else ({reason})") from None
    if stored.hasobject:
        raise InputError(f"expected numbers in {file.name}, got pickled objects, which are never loaded")
    if stored.kind == "V" and stored.names is None:
        stored = numpy_dtype(_unnamed_dtype(file, stored.itemsize, stated))
    found = TensorType(stored.name, shape)
    admit(found)
    data = _read_data(file, stored.itemsize * math.prod(shape), found).view(stored)
    array = data.reshape(shape, order="F" if fortran_order else "C").astype(numpy_dtype(found.dtype), copy=False)
    if stated is None:
        return array
    if stated != found:
        raise InputError(f"expected {stated} as written, but {file.name} holds {found}")
    return array


def _unnamed_dtype(file: BinaryIO, itemsize: int, stated: TensorType | None) -> str:
    """NumPy saves the types of ml_dtypes as bare bytes. Only one of them has two."""
    if itemsize == 2:
        return "bfloat16"
    if itemsize == 1 and stated and not _numpy_has(stated.dtype) and dtypes.BY_NAME[stated.dtype].bits <= 8:
        return stated.dtype
    raise InputError(
        f"{file.name} does not record the type of its {itemsize}-byte elements; "
        "for 8-bit floats and 4-bit integers, give it as in 2x3xf8E4M3FN=@FILE.npy"
    )


def _numpy_has(dtype: str) -> bool:
    return dtype == "bool" or hasattr(np, dtype)


def _write_npy(file: BinaryIO, array: Array) -> None:
    # Not np.save, which needs a seekable file, and keeps a Fortran order that iree-run-module refuses.
    descr = npy.dtype_to_descr(numpy_dtype(array.dtype.name))
    npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": array.shape})
    file.write(to_bytes(array))


RAW = Format(_read_raw, lambda file, array: file.write(to_bytes(array)), lambda _: True, has_header=False)
_BY_SUFFIX = {".npy": Format(_read_npy, _write_npy, _numpy_has, has_header=True)}
# Raw bytes under these names would mislead whoever opens them.
_UNSUPPORTED_SUFFIXES = (".npz", ".safetensors")


def format_of(path: Path) -> Format:
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"expected a {', '.join(_BY_SUFFIX)} or raw file, got {path}: {suffix} is not supported")
    return _BY_SUFFIX.get(suffix, RAW)
