"""Finds out what the counter of a core behind a GDB server counts, from loops that a real core must find unequal."""

from boardrun_agent.counters import Label
from boardrun_agent.engines.offload.monitor_client import Monitor
from boardrun_agent.util.machine_code import assemble
from boardrun_proto.core import Core
from boardrun_proto.monitor import Counting
from boardrun_proto.problems import Problem

_TURNS, _REPEATS = 500, 2
_TOLERANCE = 0.005
# A core may issue two instructions at once, and a bit-serial one needs some 70 cycles for a load.
_LEAST_COST, _MOST_COST = 0.4, 100


def _thumb(*halves: int) -> bytes:
    return b"".join(half.to_bytes(2, "little") for half in halves)


def _loops(core: Core, can_divide: bool) -> dict[bytes, int]:
    """Each with its instructions in a turn. It counts its first argument down, and its third is an address."""
    if core.arch == "cortex-m":
        # mvns r3, r1; movs r1, 3; then a body; subs r0, 1; bne; bx lr
        start, end = _thumb(0x43CB, 0x2103), _thumb(0x3801, 0xD1F5, 0x4770)
        add, load, divide = _thumb(0x185B), _thumb(0x6813), _thumb(0xFBB3, 0xFCF1)
        bodies = {add * 8: 10, load * 8: 10} | ({divide * 4: 6} if can_divide else {})
    else:
        # li a3, -1; li a1, 3; then a body; addi a0, a0, -1; bnez a0; ret
        start, end = assemble(0xFFF00693, 0x00300593), assemble(0xFFF50513, 0xFE0516E3, 0x00008067)
        add, load, divide = assemble(0x00B686B3), assemble(0x00062683), assemble(0x02B6D733)
        bodies = {add * 4: 6, load * 4: 6} | ({divide * 4: 6} if can_divide else {})
    return {start + body + end: instructions for body, instructions in bodies.items()}


def label_by_loops(monitor: Monitor, core: Core, *, can_divide: bool) -> Label:
    counter = "CYCCNT" if core.arch == "cortex-m" else "mcycle"
    counting = monitor.hello.counting
    times = "usecs are the host's, and include the probe's delays"
    costs = [_cost(monitor, code, instructions) for code, instructions in _loops(core, can_divide).items()]
    if all(cost is not None and abs(cost - 1) < _TOLERANCE for cost in costs):
        return Label("emulated", "kernels", f"{counter} counts one for each instruction, so this is no real core")
    known = [cost for cost in costs if cost is not None]
    if len(known) < len(costs):
        fault = f"{counter} does not repeat its count of a known loop"
    elif not any(known):
        fault = f"this core has no {counter}, or that stands still"
    elif counting & Counting.ON_QEMU or max(known) < (1 + _TOLERANCE) * min(known):
        fault = f"{counter} does not follow the cost of known loops"
    elif not _LEAST_COST <= min(known) <= max(known) <= _MOST_COST:
        fault = f"{counter} gives known loops {min(known):.2g} to {max(known):.3g} cycles for each instruction"
    else:
        halts = "; a launch of over 30 s is halted briefly, and that counts" if counting & Counting.WHILE_HALTED else ""
        off = "interrupts and the core's caches" if core.arch == "cortex-m" else "interrupts"
        return Label("pmu", "kernels", f"from {counter}, with code in RAM and {off} off; {times}{halts}")
    if not counting & Counting.ON_QEMU:
        return Label("unavailable", "kernels", f"{fault}; {times}")
    remedy = "use qemu:cortex-m4 or its like" if core.arch == "cortex-m" else "start QEMU with -icount shift=0"
    return Label.unavailable("kernels", Problem(f"this is QEMU, and {fault}", remedy))


def _cost(monitor: Monitor, code: bytes, instructions: int) -> float | None:
    """For each instruction, or None if it does not repeat."""
    loop = monitor.place_code(code)
    monitor.call(loop, (_TURNS, 0))  # for caches and predictors
    short, long = ([monitor.call(loop, (n * _TURNS, 0))[1].cycles for _ in range(_REPEATS)] for n in (1, 2))
    if any(max(counts) > (1 + _TOLERANCE) * min(counts) for counts in (short, long)):
        return None
    return (min(long) - min(short)) / (_TURNS * instructions)
