"""All that decides what a source compiles to."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from boardrun.compiler.compilers import Compiler
from boardrun.compiler.options import Kernels
from boardrun.compiler.shapes import Sizes
from boardrun.targets import Target
from boardrun_proto.signature import Signature


@dataclass(frozen=True)
class Recipe:
    """The user's options, once the files that they name have been read. It can be pickled.

    To compile something that differs in one respect, such as a part of the model or a candidate of `tune`, replace
    that field and give it to `compile_recipe`.
    """

    name: str  # of the source, as the user gave it
    path: Path  # absolute
    target: Target
    flags: tuple[str, ...]  # the user's own
    signatures: Mapping[str, Signature]  # of the signature file
    sizes: Sizes
    kernels: Kernels
    compiler: Compiler

    @property
    def shown_path(self) -> Path:
        """The path as the user gave it, for the compiler's messages, for as long as that leads to the source."""
        given = Path(self.name)
        return given if given.absolute() == self.path else self.path
