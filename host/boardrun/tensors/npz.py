"""NumPy's .npz format: a zip file of .npy files."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from boardrun.tensors import npy
from boardrun.tensors.arrays import Array
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError
from boardrun_proto.text import brief, shorten

# What NumPy writes. zipfile unpacks the other methods without a bound on memory.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED = 0x1
_MAX_NAME_BYTES = 0xFFFF - len(".npy")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]]:
    try:
        with zipfile.ZipFile(path) as archive:
            entries: dict[str, zipfile.ZipInfo] = {}
            for info in archive.infolist():
                # Zipping a folder by hand adds other files, and on macOS a shadow of each.
                if info.filename.lower().endswith(".npy") and not info.filename.startswith("__MACOSX/"):
                    name = info.filename[: -len(".npy")]
                    if entries.setdefault(name, info) is not info:
                        raise zipfile.BadZipFile(f"it has two entries named {name!r}")
            yield archive, entries
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        reason = shorten(str(error)) or "it ends early"
        raise InputError(f"expected a NumPy archive, but {path} is damaged or of another kind: {reason}") from None


def names(path: Path) -> list[str]:
    with _opened(path) as (_, entries):
        return list(entries)


@contextmanager
def _entry(path: Path, name: str) -> Iterator[npy.NpySource]:
    with _opened(path) as (archive, entries):
        info = entries[name]
        label = f"{path}:{name}"
        if info.compress_type not in _METHODS or info.flag_bits & _ENCRYPTED:
            raise InputError(f"{label} is encrypted or unusually compressed; save it with np.savez_compressed")
        with archive.open(info) as file:
            yield npy.NpySource(file, info.file_size, label)


def read(path: Path, name: str, stated: TensorType | None, admit: npy.Admit) -> Array:
    with _entry(path, name) as source:
        array = npy.read(source, stated, admit)
        # The checksum is verified only at the entry's end.
        if source.bytes_left:
            raise InputError(f"{source.name} has {source.bytes_left} bytes more than its header says")
        return array


@contextmanager
def open_rows(path: Path, name: str) -> Iterator[tuple[TensorType, npy.ReadRows]]:
    with _entry(path, name) as source, npy.open_rows(source) as opened:
        yield opened


def check_entry(name: str, dtype: str | None) -> None:
    # zipfile would change these silently.
    if "\0" in name or "\\" in name or len(name.encode()) > _MAX_NAME_BYTES:
        raise InputError(f"a .npz file cannot have an entry named {brief(name)}; give another, as in @FILE.npz:NAME")


def write(file: IO[bytes], arrays: Mapping[str, Array], kept: Path | None) -> None:
    # zipfile goes back to fill in sizes, which `file` may not allow.
    with tempfile.TemporaryFile() as scratch:
        if kept:
            with kept.open("rb") as earlier:
                shutil.copyfileobj(earlier, scratch)
        with zipfile.ZipFile(scratch, "a" if kept else "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    npy.write(entry, array)
        scratch.seek(0)
        shutil.copyfileobj(scratch, file)
