"""A tensor as a text file of numbers, as spreadsheets and `np.savetxt` write it."""

import codecs
import csv
import math
import os
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import dropwhile
from pathlib import Path
from typing import BinaryIO

from boardrun.tensors import text
from boardrun.tensors.arrays import Array
from boardrun.util.plurals import counted
from boardrun.util.text_files import decode_text
from boardrun_proto import dtypes
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError
from boardrun_proto.text import brief, format_bytes

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_HEAD_BYTES = 4096
_MOST_BYTES_FOR_A_VALUE = 100
_MOST_BYTES_BESIDES = 1 << 20  # for titles, comments and empty lines
_FEWEST_BYTES_OF_A_LINE = 4  # raw values often look like anything shorter
_FEWEST_BYTES_WITHOUT_A_LINE_END = 8

_NUMBER = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|nan|inf)"
_ONE_NUMBER = re.compile(_NUMBER, re.IGNORECASE)
_NUMBERS = re.compile(rf"[ \t\r\n\[]*(?:(?>{_NUMBER})[ \t\r\n,;\[\]]+)+(?>{_NUMBER})?", re.IGNORECASE)
_HEADINGS = re.compile(r'\A(?:[A-Za-z"][\t -~]*[\r\n]+)+')
_STARTS_A_VALUE = re.compile(r"[-+\u2212(\[]*(?:[.,]?[0-9]|(?:nan|inf|infinity|true|false)$)", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]*,[0-9]+(?:e[+-]?[0-9]+)?", re.IGNORECASE)
_THOUSANDS_COMMA = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_WHOLE_FLOAT = re.compile(r"[+-]?[0-9]+(?:\.[0-9]*)?(?:e[+-]?[0-9]{1,2})?", re.IGNORECASE)


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]


def has_table_suffix(path: Path) -> bool:
    return path.suffix.lower() in _DELIMITERS


def is_table(path: Path, type_: TensorType) -> bool:
    """Whether a file that is to give a tensor of this type is text. Where its name does not say, its start does."""
    if has_table_suffix(path):
        return True
    if path.suffix.lower() == ".bin" and TensorType(type_.dtype, ()).byte_size == 1:
        return False  # any text is also a likely tensor of bytes, and this name is how to ask for that
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if len(head) < (_FEWEST_BYTES_OF_A_LINE if head.endswith(b"\n") else _FEWEST_BYTES_WITHOUT_A_LINE_END):
        return False
    if b"\0" in head and not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False  # small integers of 16 or 32 bits would look like letters
    start = decode_text(head, "replace")
    if len(head) == _HEAD_BYTES:
        start = start.rstrip("+-.eEnNaAiI")  # of a number that is cut short
    start = re.sub(r"(?m)^#[ -~]*\r?\n", "", start)
    return any(_NUMBERS.fullmatch(each) for each in (start, _HEADINGS.sub("", start)))


def read(path: Path, type_: TensorType) -> Array:
    """Reads every element, in C order. Titles, a header, comments and empty lines are passed over."""
    count = math.prod(type_.shape)
    size = path.stat().st_size
    if size > _MOST_BYTES_FOR_A_VALUE * count + _MOST_BYTES_BESIDES:
        raise InputError(f"expected {counted(count, 'value')} for {type_}, but {path} has {format_bytes(size)} of text")
    content = path.read_bytes()
    try:
        rows = _rows(decode_text(content, "replace"))
        return _parse(_with_decimal_points(list(dropwhile(_is_heading, rows))), type_)
    except (InputError, csv.Error) as error:
        remedy = "" if path.suffix.lower() == ".bin" else "; for raw bytes, end its name in .bin"
        raise InputError(f"{path} is read as text: {error}{remedy}") from None


def write(file: BinaryIO, array: Array, path: Path) -> None:
    """Writes a line for each row of the last axis, in digits that read back as the same values."""
    delimiter = _DELIMITERS[path.suffix.lower()]
    if array.size:
        for row in array.reshape(-1, array.shape[-1] if array.shape else 1):
            file.write(f"{delimiter.join(map(text.format_value, row))}\n".encode())


def has_open_line(path: Path) -> bool:
    """Whether the file is text without a last line end, so that appended digits would join its last number."""
    if not (has_table_suffix(path) and path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() not in (b"\n", b"\r")


def _rows(content: str) -> list[_Row]:
    """Returns the rows that hold anything, without the empty cells at their ends."""
    lines = enumerate(re.split(r"\r\n|\r|\n", content), 1)
    rows: list[_Row] = []
    for number, line in lines:
        # A spreadsheet's #N/A and #DIV/0! are values that it lacks, and no comments.
        line = re.sub(r"(?:^|\s)#(?!N/A|[A-Z/0]+[!?]).*", "", line).replace("\u2212", "-")
        cells = _cells(line)
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(_Row(number, cells))
    return rows


def _cells(line: str) -> list[str]:
    line = re.sub(r"\]\s*,?\s*\[", "," if "," in line else " ", line)  # the rows of a printed list
    line = re.sub(r"[\[\]]", "", line).strip(" ")
    delimiter = next((each for each in ";\t," if each in line), " ")
    if delimiter == "\t":
        line = re.sub(r",\t", "\t", line)
    (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in cells]


def _is_heading(row: _Row) -> bool:
    """Whether a line is a title, or the names of columns. Control codes mean that the file is no text."""
    first, *others = (cell for cell in row.cells if cell)
    if _STARTS_A_VALUE.match(first) or not "".join(row.cells).isprintable():
        return False
    # A row of numbers whose first cell is wrong is to be reported, but a title may be "Sample 3".
    return len(others) < 2 or not all(_ONE_NUMBER.fullmatch(cell) for cell in others)


def _with_decimal_points(rows: list[_Row]) -> list[_Row]:
    """Reads 1,5 as 1.5, where the cells are quoted, or parted by semicolons or tabs."""
    with_comma = [(row.line, cell) for row in rows for cell in row.cells if "," in cell]
    if not with_comma:
        return rows
    has_points = any("." in cell for row in rows for cell in row.cells)
    not_decimal = [(line, cell) for line, cell in with_comma if not _DECIMAL_COMMA.fullmatch(cell)]
    may_be_thousands = all(_THOUSANDS_COMMA.fullmatch(cell) for _, cell in with_comma)
    if has_points or may_be_thousands or not_decimal:
        line, cell = (not_decimal or with_comma)[0]
        raise InputError(
            f"line {line}: cannot tell what the comma in {brief(cell)} means; "
            "write numbers with a decimal point, and with no separator for thousands"
        )
    return [replace(row, cells=[cell.replace(",", ".") for cell in row.cells]) for row in rows]


def _parse(rows: list[_Row], type_: TensorType) -> Array:
    is_whole = type_.dtype == "bool" or dtypes.BY_NAME[type_.dtype].is_integer
    if is_whole:
        rows = [replace(row, cells=list(map(_without_fraction, row.cells))) for row in rows]
    words = [cell.strip("()") if type_.dtype.startswith("complex") else cell for row in rows for cell in row.cells]
    try:
        values = text.convert(words, type_.dtype)
    except InputError:
        _blame_a_line(rows, type_.dtype)
        raise
    count = math.prod(type_.shape)
    if len(words) != count:
        found = f"{len(words)} on {counted(len(rows), 'line')}"
        raise InputError(f"expected {counted(count, 'value')} for {type_}, got {found}")
    _check_rows(rows, type_)
    return values.reshape(type_.shape)


def _without_fraction(word: str) -> str:
    """Returns 3 for 3.000e+00, which is how `np.savetxt` writes an integer."""
    if word.isdecimal() or not _WHOLE_FLOAT.fullmatch(word):
        return word
    value = Decimal(word)
    return str(int(value)) if value == value.to_integral_value() else word


def _blame_a_line(rows: list[_Row], dtype: str) -> None:
    for row in rows:
        try:
            text.convert(row.cells, dtype)
        except InputError as error:
            raise InputError(f"line {row.line}: {error}") from None


def _check_rows(rows: list[_Row], type_: TensorType) -> None:
    """Refuses a table whose lines cut across the tensor's rows, as those of a transposed one do."""
    sizes = [size for size in type_.shape if size != 1]
    if len(sizes) < 2:
        return
    whole_axes = {math.prod(sizes[axis:]) for axis in range(len(sizes) + 1)}
    for row in rows:
        if len(row.cells) not in whole_axes or len(row.cells) != len(rows[0].cells):
            raise InputError(
                f"line {row.line}: expected {sizes[-1]} values in each row of {type_}, got {len(row.cells)}"
            )
