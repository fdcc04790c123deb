"""Reads a JSON object whose one long list may not fit in memory."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

_PIECE_LETTERS, _MOST_LETTERS_OF_A_VALUE = 1 << 22, 1 << 28
_TOKEN = re.compile(r"[ \t\r\n]*(.?)", re.DOTALL)


def stream_members(path: Path, key: str, others: dict[str, Any]) -> Iterator[Any]:
    """Yields the items of the list under `key`, and puts the other members in `others`. Raises ValueError."""
    with path.open("rb") as file:
        reader, seen = _Reader(io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]))), set()
        for _ in reader.items("{", "}"):
            if (name := reader.value()) in seen or reader.token() != ":":
                raise ValueError("expected a new key")
            seen.add(name)
            if name == key:
                yield from (reader.value() for _ in reader.items("[", "]"))
            else:
                others[name] = reader.value()
        if reader.token() or key not in seen:
            raise ValueError(f"expected one object, with {key}")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("expected each key once")
    return members


class _Reader:
    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at = file, "", 0
        self._decode = json.JSONDecoder(object_pairs_hook=_unique).raw_decode

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Yields when it stands before each, which the caller reads."""
        token = "," if self.token() == opening else ""
        if token and self._peek() == closing:
            token = self.token()
        while token == ",":
            yield
            token = self.token()
        if token != closing:
            raise ValueError(f"expected {opening} and {closing}")

    def token(self) -> str:
        token = self._peek()
        self._at += len(token)
        return token

    def value(self) -> Any:
        self._peek()
        while len(self._text) - self._at < _PIECE_LETTERS // 2 and self._read_more():  # or a number could be cut
            pass
        while True:
            try:
                value, self._at = self._decode(self._text, self._at)
                return value
            except json.JSONDecodeError:
                if len(self._text) > _MOST_LETTERS_OF_A_VALUE or not self._read_more():
                    raise

    def _peek(self) -> str:
        while True:
            found = _TOKEN.match(self._text, self._at)
            assert found
            self._at = found.start(1)
            if found[1] or not self._read_more():
                return found[1]

    def _read_more(self) -> bool:
        if more := self._file.read(max(_PIECE_LETTERS, 2 * (len(self._text) - self._at))):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
