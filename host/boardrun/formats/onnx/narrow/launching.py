"""Puts launches in the place of a graph's narrow products."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from boardrun.formats.onnx.int8.operands import BYTES, maker
from boardrun.formats.onnx.narrow.products import Found, find_product
from boardrun.formats.onnx.rewriter import OnnxRewriter
from boardrun.formats.onnx.values import Value
from boardrun.kernels.int8.declining import DeclinedError
from boardrun.kernels.narrow.launch import NarrowKernels


def launch_narrow_products(kernels: NarrowKernels, rewriter: OnnxRewriter, outputs: Sequence[Value]) -> None:
    """Makes the graph that the rewriter has so far compute those products with the kernels."""
    inputs, checked = rewriter.dependencies()
    readers = Counter(outputs)
    for value, used in inputs.items():
        if not maker(value, "Shape", "Size"):
            readers.update(used)
    fixed = _computed_from_constants(inputs)

    # From the end backwards, so that the operators which a launch takes in are never launched themselves.
    launches: dict[Value, Found] = {}
    needed = {*outputs, *checked}
    for value in reversed(inputs):
        if value not in needed:
            continue
        if value not in fixed and value not in rewriter.revised:
            with suppress(DeclinedError):
                found = find_product(value, lambda product: readers[product] == 1 and product in inputs)
                if kernels.serves(found.product):
                    launches[value] = found
        needed.update(launches[value].operands if value in launches else inputs[value])

    def launch(value: Value) -> Value | None:
        found = launches.get(value)
        if found is None:
            return None
        source = found.source if found.source.dtype in BYTES else found.source.to("float32")
        with rewriter.as_layer(found.layer):
            result: Value = rewriter.kernel(
                lambda kernel, *tensors: kernels.launch(kernel, found.product, *tensors),
                *(source, found.zero_point, found.scale),
            )
        result.type.tensor_type.shape.CopyFrom(value.type.tensor_type.shape)
        return result.to(value.dtype)

    if launches:
        rewriter.revise(launch)


def _computed_from_constants(inputs: Mapping[Value, Sequence[Value]]) -> set[Value]:
    """IREE computes these on the host, where our kernels cannot run."""
    fixed = set[Value]()
    for value, used in inputs.items():
        if all(each.tensor or each in fixed for each in used):
            fixed.add(value)
    return fixed
