"""Matrix products and Einsum."""

import string
from collections import Counter
from functools import reduce
from typing import Any

from boardrun.formats.onnx.values import OnnxNode, Value
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import equal
from boardrun.rewriting.repairs import RefusedError


def with_vectors(node: OnnxNode) -> Any:
    """A vector takes part as a matrix of one row or column."""
    first, second = node[0], node[1]
    added = [axis for axis, operand in ((-2, first), (-1, second)) if operand.rank == 1]
    first, second = (x.then("Unsqueeze", [axis]) if x.rank == 1 else x for axis, x in enumerate((first, second)))
    return node.again(first, second)[0].then("Squeeze", added)


def centred(value: Value, zero: Value | None) -> Value:
    return value.to("int32") - zero.to("int32") if zero else value.to("int32")


def integer_product(node: OnnxNode) -> Value:
    """A zero point is one number, or one for each row or column."""
    rows = node[2] and (node[2].then("Unsqueeze", [1]) if node[2].rank == 1 else node[2])
    return centred(node[0], rows).then("MatMul", centred(node[1], node[3]))


def general_product(node: OnnxNode) -> Value:
    first = node[0].then("Transpose") if node["transA"] else node[0]
    second = node[1].then("Transpose") if node["transB"] else node[1]
    product: Value = first.then("MatMul", second)
    product = product if node["alpha"] == 1 else product * node["alpha"]
    return product + (node[2] if node["beta"] == 1 else node[2] * node["beta"]) if node[2] and node["beta"] else product


def _letters(node: OnnxNode) -> tuple[list[str], str]:
    """Those of each input and of the output, with digits for the axes of an ellipsis."""
    left, arrow, right = node["equation"].replace(" ", "").partition("->")
    pairs = [(term, value.rank - len(term) + 3) for term, value in zip(left.split(","), node.inputs, strict=True)]
    unnamed = string.digits[: max(count if "..." in term else 0 for term, count in pairs)]
    if not arrow:
        once = [letter for letter, count in Counter(left).items() if count == 1 and letter.isalpha()]
        right = "..." + "".join(sorted(once))
    terms = [term.replace("...", unnamed[len(unnamed) - count :]) for term, count in pairs]
    return terms, right.replace("...", unnamed)


def is_plain_einsum(node: OnnxNode) -> bool:
    terms = _letters(node)[0]
    sizes = dict[str, object]()
    named = (
        pair for term, value in zip(terms, node.inputs, strict=True) for pair in zip(term, value.shape, strict=True)
    )
    fits = all(size is not None and sizes.setdefault(letter, size) == size for letter, size in named)
    is_explicit = "->" in node["equation"] and "." not in node["equation"] and " " not in node["equation"]
    return is_explicit and fits and len(terms) == 2 and all(len(set(term)) == len(term) for term in terms)


def einsum(node: OnnxNode) -> Value:
    """Gives all inputs the same axes, and then multiplies and sums them."""
    terms, result = _letters(node)
    order = "".join(dict.fromkeys(result + "".join(terms)))

    def aligned(term: str, value: Value) -> Any:
        def write(kernel: KernelWriter, x: Tensor) -> Any:
            sizes = dict(zip(term, x.shape, strict=True))
            for letter, size in zip(term, x.shape, strict=True):
                kernel.require(
                    size is sizes[letter] or equal(size, sizes[letter]), "a square input for a diagonal of Einsum"
                )
            return kernel.compute(
                [sizes.get(letter, 1) for letter in order], lambda *at: x[[at[order.index(c)] for c in term]]
            )

        return node.kernel(write, value)

    product: Value = reduce(Value.__mul__, map(aligned, terms, node.inputs))
    return product.then("ReduceSum", list(range(len(result), len(order))), keepdims=0, noop_with_empty_axes=1)


def determinant(node: OnnxNode) -> Any:
    """By minors, which needs no pivot, but grows too fast for a large matrix."""

    def write(kernel: KernelWriter, x: Tensor) -> Any:
        def minor(at: Any, columns: list[int]) -> Any:
            terms = (
                x[*at, size - len(columns), column] * (-1) ** place * minor(at, columns[:place] + columns[place + 1 :])
                for place, column in enumerate(columns)
            )
            return sum(terms) if columns else 1

        return kernel.compute(x.shape[:-2], lambda *at: minor(at, list(range(size))))

    if (size := node[0].shape[-1]) not in range(1, 5) or node[0].shape[-2] != size:
        raise RefusedError("IREE gets it wrong for some matrices, and boardrun computes it only up to a fixed 4 by 4")
    return node.kernel(write)
