"""The shapes that a source is compiled for: those of `dims`, and those of the calls that a command will make."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from boardrun.compiler import sources
from boardrun.formats.table import Shapes
from boardrun.tensors.arrays import check_size, type_of
from boardrun.tensors.dimensions import dynamic_dimensions, known_sizes, with_sizes
from boardrun.tensors.reading import read_inputs
from boardrun.tensors.seeded import StoredShapes, input_types
from boardrun_proto.errors import InputError
from boardrun_proto.signature import Signature, check_inputs, refine
from boardrun_proto.vmfb.module import find_function

InputShapes = Sequence[Sequence[int | None] | None]
# From a function's inputs, the shapes that its source stores, and the device's limit in bytes. It may raise InputError.
FindShapes = Callable[[Signature, StoredShapes, int], InputShapes]
# The calls to compile for, by function. None is the default one.
Calls = Mapping[str | None, FindShapes]


class Chosen(NamedTuple):
    shapes: Shapes
    dims: Mapping[str, int]  # the names that these have taken out of the signatures


def calls_with(function: str | None, inputs: Sequence[str], *, cast: bool = False, folder: Path = Path()) -> Calls:
    """One call with inputs as a command takes them, or else with seeded ones."""

    def find(signature: Signature, stored: StoredShapes, max_bytes: int) -> InputShapes:
        if not inputs:
            return [type_.shape for type_ in input_types(signature, {}, stored)]
        arrays = read_inputs(inputs, signature, max_bytes, cast=cast, folder=folder)
        check_inputs(signature, list(map(type_of, arrays)))
        return [array.shape for array in arrays]

    return {function: find}


def calls_of(shapes: Mapping[str | None, InputShapes] | Shapes) -> Calls:
    return {function: partial(lambda own, *_: own, each) for function, each in shapes.items()}


def common_shapes(samples: Iterable[InputShapes]) -> InputShapes:
    """A size in which the samples differ stays dynamic."""
    inputs = zip(*samples, strict=True)
    return [[sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*each, strict=False)] for each in inputs]


def choose_shapes(
    source: Path, described: Mapping[str, Signature], dims: Mapping[str, int], calls: Calls, max_bytes: int
) -> Chosen:
    if dims == {} and not sources.may_be_dynamic(source):
        return Chosen({}, {})
    declared = sources.declared_inputs(source)
    named = dict(declared)
    for function, description in described.items():
        if (name := function if function in named else function.partition(".")[2]) in named:
            named[name] = refine(named[name], replace(description, outputs=()))
    fixed = dict(zip(named, with_sizes(list(named.values()), dims), strict=True))
    wanted = {name: _shapes(each) for name, each in fixed.items() if each != named[name]}
    if calls and any(map(dynamic_dimensions, declared.values())):
        with suppress(InputError):  # inputs that do not fit are left for the call to refuse
            wanted = _of_calls(calls, fixed, sources.stored_shapes(source), max_bytes)
    shapes, sizes = {name: own for name, own in wanted.items() if own != _shapes(declared[name])}, dict[str, int]()
    for name, own in shapes.items():
        check_size(f"the inputs of {name}", sum(math.prod(filter(None, each or ())) for each in own), max_bytes)
        found = ((key, (own[index] or ())[axis]) for key, (index, axis) in dynamic_dimensions(named[name]).items())
        sizes |= {key: size for key, size in found if size is not None}
    return Chosen(shapes, sizes)


def _of_calls(
    calls: Calls, signatures: Mapping[str, Signature], stored: Mapping[str, StoredShapes], max_bytes: int
) -> dict[str, InputShapes]:
    shapes = {}
    for function, find in calls.items():
        name = find_function(signatures, function, (function or "").partition(".")[0])
        shapes[name] = _without_zeros(find(signatures[name], stored.get(name, ()), max_bytes), signatures[name])
    return shapes


def _shapes(signature: Signature) -> InputShapes:
    return list(map(known_sizes, signature.inputs))


def _without_zeros(shapes: InputShapes, signature: Signature) -> InputShapes:
    """IREE runs empty tensors better than it compiles them. An input of unknown rank stays so."""
    pairs = zip(shapes, _shapes(signature), strict=True)
    return [known and tuple(new or old for new, old in zip(shape or (), known, strict=True)) for shape, known in pairs]
