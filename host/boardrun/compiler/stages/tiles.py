"""Chooses how much of a convolution or matrix product a RISC-V core holds in registers at a time.

IREE's own tiles there have up to 256 sums, so most instructions move them to and from the stack.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from iree.compiler import ir

from boardrun.compiler.stages.products import Product, as_product
from boardrun.rewriting.operations import nested
from boardrun.targets import Target

_CONFIG = "lowering_config"
_PIPELINES = re.compile(r"<(DoubleTilingExpert|ConvTileAndDecomposeExpert)>")  # the others have no such tiles
_OWN_CHOICE = re.compile(r"-+iree-(llvmcpu-target-vector-width|codegen-(tuning|transform))")


class _Tile(NamedTuple):
    rows: int  # along the last axis of the result but one
    columns: int  # along its last axis
    depth: int  # along the innermost sum


def wants_tiles(module: Any, target: Target, flags: Sequence[str]) -> bool:
    """At the stage executable-sources. The user's own choice of tiles stays."""
    if not target.backend.needs_own_tiles or any(map(_OWN_CHOICE.match, flags)):
        return False
    products = [each for each in nested(module) if as_product(each)]
    return bool(products) and not any({_CONFIG, "compilation_info"} & set(each.attributes) for each in products)


def choose_tiles(module: Any, target: Target) -> None:
    """At the stage executable-configurations, when IREE has made its own choice."""
    for kernel in (each for each in nested(module) if each.name == "func.func"):
        tiled = [each for each in nested(kernel) if _CONFIG in each.attributes]
        products = [(each, product) for each in tiled if (product := as_product(each))]
        if len(products) != 1 or not _PIPELINES.search(str(kernel.attributes.get("translation_info", ""))):
            continue
        root, product = products[0]
        if not (tile := _tile(product, str(root.operands[-1].type.element_type), target)):
            continue
        result = product.indices[-1]
        sums = [loop for loop in range(len(product.sizes)) if loop not in result]
        sizes = dict(zip(result[::-1], (tile.columns, tile.rows), strict=False)) | {sums[-1]: tile.depth}
        parallel, reduction = (
            [sizes.get(loop, 1) if loop in own else 0 for loop in range(len(product.sizes))] for own in (result, sums)
        )
        for each in tiled:  # the others fill the result or finish it, such as by adding a bias
            if each == root:
                _set_tiles(each, parallel, reduction)
            else:
                _set_tiles(each, [sizes.get(loop, 1) for loop in result])


def _tile(product: Product, dtype: str, target: Target) -> _Tile | None:
    """None for a form that was not measured. Each size divides its loop, so that no remainder needs code."""
    *operands, result = product.indices
    if not result or None in result or min(product.sizes) < 1 or dtype not in ("i32", "f32"):
        return None
    column, last_sum = result[-1], max(set(range(len(product.sizes))) - set(result))
    with_columns = [each for each in operands if column in each]
    is_depthwise, has_rows = len(with_columns) > 1, len(result) > 1 and product.sizes[result[-2]] > 1  # type: ignore[index]
    if not with_columns:  # a window slides along it, as in an image with channels first
        return None
    if lanes := target.compiled_vector_bits // 32 * (dtype == "i32" or target.has("v", "zve32f", "zve64f", "zve64d")):
        if any(each[-1] != column for each in with_columns):
            return None
        # Five groups of four registers, or one of eight.
        wish = _Tile(5, 4 * lanes, 3 if is_depthwise else 1) if has_rows else _Tile(1, 8 * lanes, 1)
    elif dtype == "f32" and target.has("f"):
        wish = _Tile(4, 1, 3) if is_depthwise else _Tile(4, 4, 1) if has_rows else _Tile(1, 4, 4)
    else:
        wish = _Tile(5, 1, 3) if is_depthwise else _Tile(5, 2, 4) if has_rows else _Tile(1, 4, 4)
    loops = product.sizes[result[-2]] if has_rows else 1, product.sizes[column], product.sizes[last_sum]  # type: ignore[index]
    tile = _Tile(*(max(n for n in range(1, most + 1) if size % n == 0) for size, most in zip(loops, wish, strict=True)))
    return None if lanes and 2 * tile.columns < min(loops[1], wish.columns // 2) else tile


def _set_tiles(operation: Any, parallel: Sequence[int], reduction: Sequence[int] = ()) -> None:
    levels = {
        name: json.loads(sizes)
        for name, sizes in re.findall(r"(\w+) = (\[[\d, ]*\])", str(operation.attributes[_CONFIG]))
    }
    if len(levels.get("vector_common_parallel", ())) != len(parallel):
        return
    for name in levels.keys() & {"distribution", "cache_parallel"}:  # 0 takes the whole loop
        levels[name] = [
            0 if inner and outer % inner else outer for outer, inner in zip(levels[name], parallel, strict=True)
        ]
    levels |= {"vector_common_parallel": parallel} | ({"vector_reduction": reduction} if reduction else {})
    text = ", ".join(f"{name} = {sizes}" for name, sizes in levels.items())
    operation.attributes[_CONFIG] = ir.Attribute.parse(f"#iree_cpu.lowering_config<{text}>", operation.context)
