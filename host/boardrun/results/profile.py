"""What each layer and each kernel of a call costs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from boardrun.results.layers import LayerCost, Work
from boardrun.results.result import Kernel
from boardrun.results.traces import write_trace
from boardrun_proto.launch import Launch


@dataclass(frozen=True)
class Profile:
    function: str
    kernels: tuple[Kernel, ...]
    """The costliest first."""
    cycle_source: str
    cycle_scope: str
    cycle_note: str = field(repr=False)
    _launches: Sequence[Launch] = field(repr=False)
    layers: tuple[LayerCost, ...] = ()
    """The costliest first. Empty for a module that boardrun did not compile."""
    _works: Sequence[Work] = field(default=(), repr=False)  # of each launch

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes every launch to a file that Perfetto opens."""
        write_trace(Path(path), self.function, self._launches, self._works, self.cycle_source)
