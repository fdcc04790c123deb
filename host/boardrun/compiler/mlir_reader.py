"""Reads MLIR, as text or bytecode."""

import codecs
from pathlib import Path

from iree.compiler import ir

from boardrun.compiler.formats import Imported


def read(source: Path) -> Imported:
    context = ir.Context()
    with source.open("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:  # MLIR's parser refuses one
            return Imported(ir.Module.parse(file.read(), context))
    return Imported(ir.Module.parseFile(str(source), context))  # which keeps the file's name for diagnostics
