"""How far a model may grow on its way to the compiler. docs/reference/limits.md states the same figures.

A file of a few hundred bytes can describe billions of operations, or a constant of gigabytes. Each step that writes
such a thing out measures it first.
"""

import graphlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from boardrun.rewriting.repairs import RefusedError
from boardrun_proto.errors import ModelError
from boardrun_proto.text import format_bytes

MOST_UNROLLED_NODES = 2048  # of one loop, in all its copies. IREE's time grows faster than their number.
MOST_REJOINED_BRANCHES = 256  # Ifs that get the layers after them. Each may double those layers.
MOST_PARTS = 4096  # that one tensor is split into
MOST_KERNEL_LINES = 50_000
_MOST_COMPUTED_CONSTANT_BYTES = 1 << 30
_MOST_CONSTANT_STEPS = 1 << 35  # of one layer's loops
_MOST_STEPS_PER_BYTE = 4096  # of stored weights, enough for the product of two matrices of 16,384 rows
_MOST_WIDENING = 32  # as from one bit to a float
# A network of 100 like blocks, each a call of one function, grows less than this.
_MOST_GROWTH = 100
_FREE_OPERATIONS = 2048  # a model may always grow to so many


class FunctionBody(NamedTuple):
    operations: int  # in its own body
    callees: Sequence[str]  # once for each call


def check_computed_constant(size: int, stored: int = 0) -> None:
    """Refuses a constant of that many bytes, unless it may only be a wider form of the `stored` bytes it comes from."""
    if size > max(_MOST_COMPUTED_CONSTANT_BYTES, _MOST_WIDENING * stored):
        raise RefusedError(
            f"expected to compute constants of at most {format_bytes(_MOST_COMPUTED_CONSTANT_BYTES)}, "
            f"got one of {format_bytes(size)}"
        )


def check_constant_steps(steps: int, stored: int) -> None:
    """Refuses to compute a constant in that many steps, unless the `stored` bytes that it comes from explain them."""
    if steps > max(_MOST_CONSTANT_STEPS, _MOST_STEPS_PER_BYTE * stored):
        raise RefusedError(f"expected to compute a constant in at most {_MOST_CONSTANT_STEPS:,} steps, got {steps:,}")


def check_inlined_size(functions: Mapping[str, FunctionBody]) -> None:
    """Raises a ModelError if a function would be far larger than the whole file, once its calls are inlined."""
    calls = {name: set(function.callees) & functions.keys() for name, function in functions.items()}
    try:
        callees_first = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        # IREE takes any length of time over one, even if it is told not to inline it.
        cycle = error.args[1]
        raise ModelError(f'the function "{cycle[0]}" calls itself; write the recursion as a loop') from None
    most = max(_FREE_OPERATIONS, _MOST_GROWTH * sum(function.operations for function in functions.values()))
    sizes: dict[str, int] = {}
    for name in callees_first:
        function = functions[name]
        sizes[name] = function.operations + sum(sizes.get(callee, 0) for callee in function.callees)
        if sizes[name] > most:
            raise ModelError(
                f'expected at most {most:,} operations once calls are inlined, but the function "{name}" has '
                f"{sizes[name]:,}; export what repeats as a loop"
            )
