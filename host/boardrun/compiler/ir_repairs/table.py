"""Every repair of the IR, with what IREE does without it.

Each line is applied once, in this order, to every operation that it names, so it sees what the lines above it wrote.
A rewrite starts with the operation's location, and with an insertion point just before it. A repair of the whole
module names `builtin.module`, and `linalg.*` stands for a whole dialect.
"""

from boardrun.compiler.ir_repairs import checks, division, indices, scalars, sizes
from boardrun.compiler.ir_repairs.sites import Site
from boardrun.compiler.repairs import Repair

_SCATTER = "iree_linalg_ext.scatter"

REPAIRS: list[Repair[Site]] = [
    Repair("has arithmetic on whole tensors", division.OPERATIONS, scalars.as_loops, scalars.is_of_tensors),
    # Values.
    # Faults of one kind of core.
    # What StableHLO defines for an index that is out of range.
    Repair(
        "does not clamp the index of a gather",
        "tensor.extract",
        indices.clamp_element,
        lambda site: site.is_from_stablehlo and indices.doubtful_axes(site),
    ),
    Repair(
        "does not skip an update that is out of range",
        _SCATTER,
        indices.skip_rows,
        lambda site: site.is_from_stablehlo and indices.has_doubtful_rows(site),
    ),
    Repair("clamps a single update", "tensor.insert_slice", indices.skip_clamped_scatter, indices.is_clamped_scatter),
    # Checks at run time.
    Repair("assumes that sizes fit", "linalg.* tensor.concat", sizes.check_pairs, sizes.doubtful_pairs),
    Repair("assumes that a window fits", "linalg.*", sizes.check_windows, sizes.doubtful_windows),
    Repair(
        "does not check an index",
        "tensor.extract tensor.insert",
        indices.check_element,
        lambda site: not site.is_from_stablehlo and indices.doubtful_axes(site),
    ),
    Repair(
        "does not check a slice",
        "tensor.extract_slice tensor.insert_slice",
        indices.check_slice,
        lambda site: not site.is_from_stablehlo and indices.doubtful_slice_axes(site),
    ),
    Repair(
        "does not check a tensor of indices",
        f"{_SCATTER} iree_linalg_ext.gather",
        indices.check_rows,
        lambda site: not site.is_from_stablehlo and indices.has_doubtful_rows(site),
    ),
    Repair("does not check a divisor", division.OPERATIONS, division.check_divisor, division.may_divide_by_zero),
    Repair("drops a check inside a kernel", "cf.assert", checks.lift, checks.is_inside_loops),
    Repair("does not say which layer failed", "cf.assert", checks.name_layer, lambda site: site.source_layer),
    # This comes last, since it would hide a divisor of 0 from its check.
    Repair("traps on unused lanes, and on an overflow", division.OPERATIONS, division.avoid_traps, division.may_trap),
]
