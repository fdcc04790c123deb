"""The dynamic dimensions of a function's inputs. Each goes by its own name, and as INPUT.AXIS, such as "image.0"."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from boardrun_proto.errors import InputError
from boardrun_proto.signature import Argument, Dimension, Signature
from boardrun_proto.text import brief


def dynamic_dimensions(signature: Signature) -> dict[str, tuple[int, int]]:
    """The input and the axis at which each first stands."""
    found: dict[str, tuple[int, int]] = {}
    for index, axis, _, size in _axes(signature):
        if isinstance(size, str):
            found.setdefault(size, (index, axis))
    return found


def with_sizes(signatures: Sequence[Signature], dims: Mapping[str, int]) -> list[Signature]:
    """Each of `dims` must belong to one of the signatures. It may repeat a size that is fixed already."""
    if not isinstance(dims, Mapping) or not all(map(_is_size, dims.values())):
        raise InputError(f"dims: expected a whole number from 0 for each name, got {brief(dims)}")
    axes = [(alias, size) for signature in signatures for _, _, alias, size in _axes(signature)]
    for name, wanted in dims.items():
        if not any(
            name == size or (name == alias and (isinstance(size, str) or size == wanted)) for alias, size in axes
        ):
            names = ", ".join(dict.fromkeys(size for _, size in axes if isinstance(size, str))) or "it has none"
            fixed = "".join({f", which is fixed at {size}": None for alias, size in axes if alias == name})
            functions = ", ".join(signature.name for signature in signatures)
            raise InputError(f"dims: expected a dynamic dimension of {functions} ({names}), got {name}{fixed}")
    return [_with_sizes(signature, dims) for signature in signatures]


def sizes_by_name(signature: Signature, dims: Mapping[str, int]) -> dict[str, int]:
    """Returns those of `dims` that are dynamic dimensions of this signature, each by its own name."""
    open_axes = ((alias, size) for _, _, alias, size in _axes(signature) if isinstance(size, str))
    return {size: dims[name] for alias, size in open_axes for name in (alias, size) if name in dims}


def known_sizes(argument: Argument) -> tuple[int | None, ...] | None:
    return None if argument.shape is None else tuple(each if isinstance(each, int) else None for each in argument.shape)


def _with_sizes(signature: Signature, dims: Mapping[str, int]) -> Signature:
    chosen: dict[Dimension, int] = {}
    for _, _, alias, size in _axes(signature):
        for name in dims.keys() & {alias, size} if isinstance(size, str) else ():
            if chosen.setdefault(size, int(dims[name])) != dims[name]:
                raise InputError(f"dims: expected one size for {size}, got {chosen[size]} and {dims[name]}")
    inputs = (
        replace(each, shape=each.shape and tuple(chosen.get(_name(each, at), x) for at, x in enumerate(each.shape)))
        for each in signature.inputs
    )
    return replace(signature, inputs=tuple(inputs))


def _axes(signature: Signature) -> Iterator[tuple[int, int, str, int | str]]:
    """The input, the axis, its INPUT.AXIS, and its size or else its name."""
    for index, argument in enumerate(signature.inputs):
        for axis in range(len(argument.shape or ())):
            yield index, axis, f"{argument.name}.{axis}", _name(argument, axis)


def _name(argument: Argument, axis: int) -> int | str:
    size = (argument.shape or ())[axis]
    return f"{argument.name}.{axis}" if size is None else size


def _is_size(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) >= 0
