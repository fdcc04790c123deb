"""Calls kernels on an emulated core, with their tensors among random bytes and with every access checked."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from boardrun_proto.architectures import ARCHITECTURES
from kernels.programs import build_observer, build_program, memory_map
from support import require_program

_TENSORS = ("input", "second input", "constants", "output", "scratch")
_WRITABLE = ("output", "scratch")
_GUARD_BYTES = 256
# How far each of those tensors starts past an address that is aligned for anything.
PLACEMENTS = ((0, 0, 0, 0, 0), (1, 3, 4, 1, 4), (2, 0, 8, 3, 12), (3, 2, 12, 2, 8))
_NO_LEAD_NEEDED = -(2**31)  # as in observer.c
_TRAPPED = 3  # runner.c's exit status
_EMULATOR_OPTIONS = ("-nodefaults", "-display", "none", "-nic", "none", "-semihosting-config", "target=native")


class KernelFault(AssertionError):
    """A kernel crashed, left its memory, or gave outputs that depend on more than its inputs."""


@dataclass(frozen=True)
class Call:
    label: str  # for messages
    function: str  # with the parameters of a kernel
    inputs: tuple[np.ndarray, ...]
    constants: np.ndarray
    output_bytes: int
    scratch_bytes: int
    lead_bytes: int | None = None
    workgroups: int = 1


@dataclass(frozen=True)
class Outcome:
    output: np.ndarray  # of int8
    instructions: int  # with aligned tensors. About 40 of them are the runner's.
    lead_bytes: int | None  # that the call stated
    needed_lead: int  # the least that its accesses allow. It is far below zero if no read follows a write.


@dataclass(frozen=True)
class _Arena:
    """The memory of one call, in one placement."""

    call: Call
    content: np.ndarray
    places: dict[str, slice]
    overlapped: str | None  # the input that the output lies on
    is_backward: bool  # whether the last workgroup runs first

    def fault(self, problem):
        alignments = ", ".join(f"{name} at 16n+{self.places[name].start % 16}" for name in ("input", "output"))
        overlap = f", output over its {self.overlapped}" if self.overlapped else ""
        return KernelFault(f"{self.call.label}, with its {alignments}{overlap}: {problem}")

    def locate(self, offset):
        """Says where an offset is, by the nearest tensor."""
        places = {name: place for name, place in self.places.items() if place.stop > place.start}
        name = min(places, key=lambda name: max(places[name].start - offset, offset - places[name].stop))
        return f"byte {offset - places[name].start} of its {name}, which has {places[name].stop - places[name].start}"


def run_calls(core, source, flags, calls, placements=PLACEMENTS, *, is_observed=True):
    """Returns an Outcome for each call, which is made once in each placement. Workgroups run backward in half.

    A call with a lead is also made with its output over each input, at exactly that lead.
    Without `is_observed`, only the guard bytes are checked, and no instruction is counted.
    """
    random = np.random.default_rng(0)
    arenas_by_call = [_arenas(call, placements, random) for call in calls]
    results = _emulate(core, source, flags, [arena for arenas in arenas_by_call for arena in arenas], is_observed)
    outcomes = []
    for arenas in arenas_by_call:
        first, *others = [_checked_outcome(arena, *next(results)) for arena in arenas]
        for arena, other in zip(arenas[1:], others, strict=True):
            if not np.array_equal(other.output, first.output):
                raise arena.fault("its output changed with the addresses, or with what memory held before")
        outcomes.append(first)
    return outcomes


def _arenas(call, placements, random):
    arenas = [_lay_out(call, placement, random) for placement in placements]
    if call.lead_bytes is not None:
        arenas += [_lay_out(call, placements[-1], random, name) for name in _TENSORS[: len(call.inputs)]]
    return arenas


def _lay_out(call, placement, random, overlapped=None):
    given = [np.asarray(each, np.int8).ravel() for each in call.inputs]
    given += [np.zeros(0, np.int8)] * (2 - len(given))
    given.append(np.asarray(call.constants, "<i4").ravel().view(np.int8))
    sizes = [*map(len, given), call.output_bytes, call.scratch_bytes]
    places = {}
    end = 0
    for name, size, misalignment in zip(_TENSORS, sizes, placement, strict=True):
        room = abs(call.lead_bytes) + call.output_bytes if name == overlapped else 0  # on each side, for the output
        start = ((end + room) // _GUARD_BYTES + 2) * _GUARD_BYTES + misalignment
        places[name] = slice(start, start + size)
        end = start + size + room
    if overlapped:
        start = places[overlapped].start - call.lead_bytes
        places["output"] = slice(start, start + call.output_bytes)
    content = random.integers(-128, 128, end + _GUARD_BYTES, np.int8)
    for name, values in zip(_TENSORS, given, strict=False):
        content[places[name]] = values
    return _Arena(call, content, places, overlapped, is_backward=placement[0] % 2 == 1)


def _checked_outcome(arena, content, instructions, needed_lead):
    _check_guards(arena, content)
    lead = arena.call.lead_bytes
    if lead is not None and needed_lead > lead:
        raise arena.fault(f"it needs a lead of {needed_lead} bytes, but states {lead}")
    return Outcome(content[arena.places["output"]], instructions, lead, needed_lead)


def _check_guards(arena, content):
    is_changed = content != arena.content
    for name in _WRITABLE:
        is_changed[arena.places[name]] = False
    if is_changed.any():
        raise arena.fault(f"it changed {arena.locate(is_changed.argmax())}")


def _emulate(core, source, flags, arenas, is_observed):
    """Yields, for each call, the arena after it, its instructions and the lead that it needed. It raises at a fault."""
    is_observed = is_observed and core.emulator is not None
    memory = memory_map(core)
    assert all(len(arena.content) <= len(memory.arena) for arena in arenas), "the tensors do not fit"
    input_counts = {arena.call.function: len(arena.call.inputs) for arena in arenas}
    command = _command(core, build_program(core, source, flags, input_counts), is_observed)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "requests").write_bytes(b"".join(_request(arena, list(input_counts)) for arena in arenas))
        Path(folder, "rules").write_bytes(b"".join(_rules(core, arena) for arena in arenas))
        Path(folder, "arenas").touch()
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=folder, timeout=300
        )
        unread = np.fromfile(Path(folder, "arenas"), np.int8)

    observations = re.finditer(r"instructions (\d+) lead (-?\d+)", done.stdout)
    for arena in arenas:
        content, unread = np.split(unread, [len(arena.content)])
        if len(content) < len(arena.content):
            raise arena.fault(_explain(done, arena, memory))
        instructions, needed_lead = map(int, next(observations).groups()) if is_observed else (0, _NO_LEAD_NEEDED)
        yield content, instructions, needed_lead


def _command(core, program, is_observed):
    if core.emulator is None:
        if lacking := set(core.target.features) - set(_own_features()):
            pytest.skip(f"this machine lacks {' '.join(sorted(lacking))}")
        return [program]
    emulator = require_program(core.emulator)
    plugin = ["-plugin", build_observer(emulator)] if is_observed else []
    loading = [program] if core.has_linux else [*_EMULATOR_OPTIONS, "-kernel", program]
    return [emulator, *core.arguments, *plugin, *loading]


def _own_features():
    listed = Path("/proc/cpuinfo").read_text().split()
    return [feature for feature, name in ARCHITECTURES["x86_64"].features.items() if name in listed]


def _request(arena, functions):
    """Returns runner.c's Request, and the content that follows it."""
    starts = [place.start for place in arena.places.values()]
    words = [
        functions.index(arena.call.function),
        len(arena.content),
        arena.call.workgroups,
        arena.is_backward,
        *starts,
    ]
    return np.array(words, "<u4").tobytes() + arena.content.tobytes()


def _rules(core, arena):
    """Returns observer.c's Rules."""
    memory = memory_map(core)
    words = [memory.mark, core.allows_unaligned, core.target.architecture == "cortex-m"]
    for name, place in arena.places.items():
        words += [memory.arena.start + place.start, memory.arena.start + place.stop, name in _WRITABLE]
    words += [memory.stack.start, memory.stack.stop, True]
    words += [memory.program.start, memory.program.stop, False]
    return np.array(words, np.uint64).tobytes()


def _explain(done, arena, memory):
    if access := re.search(r"(stray \w+|unaligned \w+) (\d+) (\d+)", done.stdout):
        return f"{access[1]} of {access[2]} bytes, at {arena.locate(int(access[3]) - memory.arena.start)}"
    if done.returncode == _TRAPPED:
        return "the core trapped, at an illegal instruction, an unaligned access or an address outside memory"
    return f"the emulator ended with status {done.returncode}: {done.stderr[-500:]}"
