"""Tells what an existing file holds, so that an output never replaces a file of another kind."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

_HEAD_BYTES = 512


@dataclass(frozen=True)
class FileKind:
    """One kind of file, with the two signs by which it is known."""

    name: str  # as it reads in a sentence
    suffixes: str  # with spaces between them
    start: bytes | None = None  # a pattern for its first bytes, which no earlier kind matches
    is_marked: bool = False  # all that boardrun writes of this kind have that start, so a file without it is not one

    def has_start(self, head: bytes) -> bool:
        return self.start is not None and re.match(self.start, head, re.DOTALL) is not None

    def has_suffix(self, path: Path) -> bool:
        return path.suffix.lower() in self.suffixes.split()


# Those that boardrun writes.
MODULE = FileKind("a compiled module", ".vmfb", rb"PK\x03\x04.{26}module\.fb|.{8}IREE\0", is_marked=True)
TENSORS = FileKind("tensors", ".npy .npz .safetensors .pb .bin .dat .raw .csv .tsv .txt", rb"\x93NUMPY")
RESULTS = FileKind("results", ".json .jsonl", rb'\{\s*"format_version"', is_marked=True)
FLAGS = FileKind("compile flags", ".txt .flags", rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*'?--[A-Za-z][A-Za-z-]{3}")
PAGE = FileKind("an HTML page", "", rb"<!doctype html>.*default-src 'none'; style-src 'unsafe-inline'", is_marked=True)
JUNIT = FileKind("a JUnit report", ".xml")
TRACE = FileKind("a trace", ".pftrace .perfetto-trace .trace .pb", rb"\n.{1,2}\xe2\x03.{1,2}\x08\x01", is_marked=True)
LAUNCHER_REPORT = FileKind("a launcher's report", ".json", rb'\{\s*"pcycles"', is_marked=True)

_KINDS = (
    *(MODULE, TENSORS, RESULTS, FLAGS, PAGE, JUNIT, TRACE, LAUNCHER_REPORT),
    # Those that it only reads, and others that lie beside them.
    FileKind("a model", ".onnx .ort .tflite .lite .mlir .mlirbc .pt .pth .pt2 .ckpt .h5 .keras", rb".{4}TFL3|ML\xefR"),
    FileKind("a model's weights", ".irpa .gguf .onnx_data .data", rb"IRPA\0|GGUF.\0"),
    FileKind("a signature", "", rb'(\xef\xbb\xbf)?\s*\{\s*"functions"'),
    FileKind("a launcher's configuration", "", rb'(\xef\xbb\xbf)?\s*\{.*"model-library"'),
    FileKind("a web page", ".html .htm", rb"\s*(?i:<!doctype html)"),
    FileKind("settings", ".toml .yaml .yml .ini .cfg"),
    FileKind("a key or a certificate", ".pem .key .crt", rb"-----BEGIN "),
    FileKind("source code or a document", ".py .ipynb .c .cc .cpp .h .sh .md .rst .docx .xlsx .pptx", rb"#! ?/|%PDF-"),
    FileKind("a program or a library", ".elf .exe .so .dll .dylib", rb"\x7fELF"),
    FileKind(
        "a picture or a recording", "", rb"\x89PNG|\xff\xd8\xff.{3}(JFIF|Exif)|GIF8[79]a|RIFF.{4}(WAVE|WEBP)|fLaC"
    ),
)
_UNKNOWN = FileKind("a file that boardrun did not write", "")


def other_kind(path: Path, expected: FileKind) -> FileKind | None:
    """Returns the kind of the file at `path`, if that can be told and is not the expected one.

    Its content counts for more than its name, so that a command can always replace what it wrote before.
    """
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head or expected.has_start(head):
        return None
    for kind in _KINDS:
        if kind.has_start(head):
            return kind
    for name in (Path(os.path.realpath(path)), path):
        if expected.has_suffix(name):
            continue
        for kind in _KINDS:
            if kind.has_suffix(name):
                return kind
    return _UNKNOWN if expected.is_marked else None
