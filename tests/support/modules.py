"""Modules for tests."""

import numpy as np

from boardrun.compiler.build import compile_model
from support import MODELS

BASICS, SQUARE, WEIGHTED = (MODELS / f"{name}.mlir" for name in ("basics", "square", "weighted"))
FOUR = np.array([1, 2, 3, 4], np.float32)
FOUR.flags.writeable = False


def compiled(source, info, *flags):
    """The bytes of a .vmfb for a device."""
    return compile_model(source, info.target, flags).read_bytes()


def crash(basics):
    basics.run(FOUR, np.array([2**29 + 12345], np.int32), function="gather")


def spin(basics, turns=2**30, **options):
    return basics.run(np.array([turns], np.int32), function="spin", **options)
