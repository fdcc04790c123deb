"""What each kernel of a call costs."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from boardrun.client.measurements import count_or_none
from boardrun.results.result import Kernel, kernel_rows
from boardrun.results.traces import write_trace
from boardrun.tensors.arrays import Array
from boardrun_proto import messages as pb
from boardrun_proto.launch import Launch

_COLUMNS = 5


@dataclass(frozen=True)
class Profile:
    function: str
    kernels: tuple[Kernel, ...]
    """The costliest first."""
    cycle_source: str
    cycle_scope: str
    cycle_note: str = field(repr=False)
    _launches: Sequence[Launch] = field(repr=False)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes every launch to a file that Perfetto opens."""
        write_trace(Path(path), self.function, self._launches, self.cycle_source)


def decode_profile(function: str, result: pb.ProfileResult, table: Array) -> Profile:
    launches = [
        Launch(result.kernels[int(kernel)], start, usecs, count_or_none(cycles), count_or_none(instructions))
        for kernel, start, usecs, cycles, instructions in table.view("<f8").reshape(-1, _COLUMNS).tolist()
    ]
    by_kernel: dict[str, list[Launch]] = defaultdict(list)
    for launch in launches:
        by_kernel[launch.kernel].append(launch)
    rows = kernel_rows(
        [
            (
                name,
                len(own),
                _total([x.cycles for x in own]),
                _total([x.instructions for x in own]),
                sum(x.usecs for x in own),
            )
            for name, own in by_kernel.items()
        ]
    )
    return Profile(function, rows, result.cycle_source, result.cycle_scope, result.cycle_note, launches)


def _total(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(count or 0 for count in counts)
