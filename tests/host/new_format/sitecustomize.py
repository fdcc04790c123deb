"""Adds the line of one more format to the table, in each Python process that has this folder on its path."""

from boardrun.formats.table import COMPILER_PACKAGES, FORMATS, Format

FORMATS[".affine"] = Format("affine_format", "compile", COMPILER_PACKAGES, ".affine", "numpy", has_layers=False)
