"""The file that a model was compiled from, and how it was loaded."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from boardrun.compiler.dependencies import source_digests
from boardrun.formats.table import Shapes
from boardrun.verification.process import NoReferenceError
from boardrun_proto.errors import Error
from boardrun_proto.signature import Signature


@dataclass(frozen=True)
class Source:
    name: str  # as the user gave it
    path: Path  # absolute
    digests: Sequence[str]
    compile_flags: Sequence[str]  # the user's own
    parameters: Mapping[str, Path]
    threads: int
    check_target: bool
    signatures: Mapping[str, Signature]  # of the signature file
    shapes: Shapes  # that it is compiled for
    dims: Mapping[str, int]  # the same, by name
    is_dynamic: bool  # some size of an input still is

    def check_unchanged(self) -> None:
        with suppress(OSError, Error):
            if source_digests(self.path) == self.digests:
                return
        raise NoReferenceError(f"{self.name} has changed or gone since it was loaded")

    def options(self) -> list[str]:
        """Those of a command that loads it in the same way, apart from the compile flags."""
        words = [f"--parameters={scope}={path}" for scope, path in self.parameters.items()]
        if self.threads > 1:
            words.append(f"--threads={self.threads}")
        if not self.check_target:
            words.append("--no-check-target")
        if self.is_dynamic:
            words.append("--dynamic")
        return words
