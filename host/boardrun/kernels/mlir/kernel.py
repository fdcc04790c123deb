"""Writes an MLIR function over tensors, from Python functions that each give one element.

transposed = kernel.compute([columns, rows], lambda column, row: matrix[row, column])
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from boardrun.kernels.mlir.numbers import IN_RANGE, Lines, Number, Scalar, equal, minimum, mlir_type, where
from boardrun.rewriting.repairs import RefusedError
from boardrun.tensors.arrays import Array

Layout = tuple[str, Sequence[Any]]  # a dtype and its sizes, of which each that is not an int is dynamic
OF_VALUES = "boardrun.of_values"  # an attribute of a cf.assert that checks elements, not sizes


def tensor_type(dtype: str, shape: Sequence[Any]) -> str:
    return f"tensor<{''.join(f'{size}x' if isinstance(size, int) else '?x' for size in shape)}{mlir_type(dtype)}>"


class Tensor:
    def __init__(self, kernel: "Kernel", name: str, dtype: str, shape: Sequence[Scalar]) -> None:
        self.kernel, self.name, self.dtype, self.shape = kernel, name, dtype, list(shape)
        self.type, self.rank = tensor_type(dtype, shape), len(shape)
        kernel.tensors.append(self)

    def __getitem__(self, indices: Any) -> Number:
        """The caller answers for their being in range."""
        return self.kernel.element(self, list(indices) if isinstance(indices, tuple | list) else [indices])

    def checked(self, indices: Sequence[Scalar]) -> Number:
        """Returns the element at indices that come from the model's data. The call fails if one is out of range."""
        return self.kernel.extract(self, indices, "")

    def __iter__(self) -> Iterator[Number]:
        """Over a vector of static length."""
        return (self[at] for at in range(self.shape[0]))

    def along(self, axis: int, index: Scalar, indices: Sequence[Scalar]) -> Number:
        """The element at `indices`, but at `index` on that axis."""
        return self[*indices[:axis], index, *indices[axis + 1 :]]

    def item(self) -> Number:
        return self[[0] * self.rank]

    def broadcast(self, indices: Sequence[Scalar], shape: Sequence[Scalar]) -> Number:
        """The element that stands at `indices` of a larger shape."""

        def own_index(size: Scalar, at: Scalar, full: Scalar) -> Scalar:
            if size is full or (isinstance(size, int) and size != 1):
                return at
            return 0 if size == 1 else minimum(at, size - 1)

        from_last = list(map(own_index, self.shape[::-1], indices[::-1], shape[::-1]))
        return self[from_last[::-1]]

    def reshape(self, shape: Sequence[Scalar]) -> "Tensor":
        source, result = (f"{tensor_type(self.dtype, each)}{{{_dynamic(each)}}}" for each in (self.shape, shape))
        name = self.kernel.write(f"flow.tensor.reshape {self.name} : {source} -> {result}".replace("{}", ""))
        return Tensor(self.kernel, name, self.dtype, shape)

    def with_row(self, index: Scalar, row: "Tensor") -> "Tensor":
        """A copy in which that index of the first axis is replaced."""
        return self.with_part([index, *[0] * row.rank], row)

    def with_part(self, start: Sequence[Scalar], part: "Tensor") -> "Tensor":
        """A copy that has `part` from those indices on."""
        sizes = [*[1] * (self.rank - part.rank), *part.shape]
        place = self.name + " ".join(f"[{', '.join(map(_size, each))}]" for each in (start, sizes, [1] * self.rank))
        name = self.kernel.write(f"tensor.insert_slice {part.name} into {place} : {part.type} into {self.type}")
        return Tensor(self.kernel, name, self.dtype, self.shape)


@dataclass
class _Loops:
    """Those of one linalg.generic. What it reads at its own indices is an operand, which IREE tiles and fuses."""

    sizes: Sequence[Scalar]
    indices: Sequence[Number]
    operands: dict[tuple[Tensor, str], Number] = field(default_factory=dict)  # by tensor and affine map
    body: list[str] = field(default_factory=list)


class Kernel(Lines):
    def __init__(self, layouts: Iterable[Layout]) -> None:
        super().__init__()
        self.globals: dict[str, str] = {}
        self.tensors: list[Tensor] = []
        self.inputs = [self._with_sizes(self.new_name(), *layout) for layout in layouts]
        self._loops: _Loops | None = None

    def compute(self, shape: Sequence[Scalar], element: Callable[..., Any]) -> Any:
        """A tensor, or several if `element` returns a tuple."""
        with self._inside(shape) as loops:
            found = element(*loops.indices)
        numbers = list(found) if isinstance(found, tuple) else [found]
        earlier = [tensor for tensor in self.tensors if _dynamic(tensor.shape)]
        if any("scf.for" in line for line in loops.body):  # IREE would compute them on the stack
            loops.body = self._behind_barriers(earlier, "\n".join(loops.body)).splitlines()
        tensors = self._generic(loops, numbers, [(self._empty(shape, each.dtype), self.new_name()) for each in numbers])
        return tensors if isinstance(found, tuple) else tensors[0]

    def total(self, shape: Sequence[Scalar], length: Scalar, term: Callable[..., Number]) -> Tensor:
        """Sums over the last argument of `term`, which must index some tensor of exactly that `length`."""
        with self._inside([*shape, length]) as loops:
            value = term(*loops.indices)
            value = (earlier := Number(self, self.new_name(), value.dtype)) + value
        return self._generic(loops, [value], [(self.full(shape, 0, value.dtype), earlier.name)])[0]

    def elementwise(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        """With NumPy's broadcasting."""
        shape = self.common_shape(*(tensor.shape for tensor in tensors))
        return self.compute(shape, lambda *at: function(*(tensor.broadcast(at, shape) for tensor in tensors)))

    def common_shape(self, *shapes: Sequence[Scalar]) -> list[Scalar]:
        def joined(first: Scalar, second: Scalar) -> Scalar:
            if first == 1 or second == 1 or first is second:
                return second if first == 1 else first
            self.require(equal(first, second) | equal(first, 1) | equal(second, 1), "sizes that are equal or 1")
            static = [size for size in (first, second) if isinstance(size, int)]
            return static[0] if static else where(equal(first, 1), second, first)

        rank = max(map(len, shapes))
        return [reduce(joined, sizes) for sizes in zip(*([1] * (rank - len(s)) + list(s) for s in shapes), strict=True)]

    def repeat(self, count: Scalar, step: Callable[..., Any], *start: Any) -> Any:
        """Calls `step(index, *values)` for the next values: numbers inside `compute`, or tensors outside it."""

        def renamed(value: Any, name: str) -> Any:
            is_tensor = isinstance(value, Tensor)
            return Tensor(self, name, value.dtype, value.shape) if is_tensor else Number(self, name, value.dtype)

        bounds = [self.number(each, "index").name for each in (0, count, 1)]
        earlier = list(self.tensors)
        index, carried = Number(self, self.new_name(), "index"), [renamed(each, self.new_name()) for each in start]
        results, types = [renamed(each, self.new_name()) for each in start], _types(start)
        pairs = ", ".join(f"{inner.name} = {outer.name}" for inner, outer in zip(carried, start, strict=True))
        head = "scf.for {} = {} to {} step {}".format(index.name, *bounds)
        first = len(self.lines)
        self.lines.append(f"{_names(results)} = {head} iter_args({pairs}) -> ({types}) {{")
        following = step(index, *carried) if len(start) > 1 else [step(index, *carried)]
        ending = f"scf.yield {_names(following)} : {types} }}"
        # IREE loses the offset of a dynamic tensor that shares its memory with another.
        self.lines.append(self._behind_barriers(following, ending) if "?" in types else ending)
        if self._loops is None:  # IREE schedules work with no regard to its uses inside a loop
            loop, self.lines = "\n".join(self.lines[first:]), self.lines[:first]
            self.lines.append(self._behind_barriers(earlier, loop))
        return results if len(start) > 1 else results[0]

    def require(self, condition: Scalar, expected: str) -> None:
        """Fails the call otherwise. It must stand outside `compute`."""
        if isinstance(condition, Number):
            self.lines.append(f"cf.assert {condition.name}, {json.dumps(f'expected {expected}')}")
        elif not condition:
            raise RefusedError(f"expected {expected}")

    def require_each(self, shape: Sequence[Scalar], holds: Callable[..., Number], expected: str) -> None:
        """Fails the call unless `holds` is true at all indices of that shape."""

        def element(*at: Number) -> Number:
            condition = holds(*at)
            self.lines.append(f"cf.assert {condition.name}, {json.dumps(f'expected {expected}')} {{{OF_VALUES}}}")
            return condition

        self.compute(shape, element)

    def full(self, shape: Sequence[Scalar], value: Scalar, dtype: str) -> Tensor:
        number, empty = self.number(value, dtype), self._empty(shape, dtype)
        operands = f"ins({number.name} : {number.type}) outs({empty.name} : {empty.type})"
        return Tensor(self, self.write(f"linalg.fill {operands} -> {empty.type}"), dtype, shape)

    def constant(self, array: Array) -> Tensor:
        line = f"{(name := self.new_name())} = arith.constant {_literal(array)}"
        lines = self.lines if self._loops is None else self._outside
        lines.append(line)
        return Tensor(self, name, array.dtype.name, array.shape)

    def load(self, variable: str, first: Array) -> Tensor:
        """A variable keeps its value from call to call. It starts as `first`."""
        name = self.write(f"ml_program.global_load {self._declare(variable, first)}")
        return Tensor(self, name, first.dtype.name, first.shape)

    def store(self, variable: str, first: Array, value: Tensor) -> None:
        value = self.fitted(value, first.shape)
        self.lines.append(f"ml_program.global_store {self._declare(variable, first).replace(':', f'= {value.name} :')}")

    def fitted(self, tensor: Tensor, shape: Sequence[Scalar]) -> Tensor:
        """The same tensor, which must have that shape."""
        for own, size in zip(tensor.shape, shape, strict=True):
            self.require(own is size or equal(own, size), "inputs with sizes that fit; check their shapes")
        return tensor if tensor.shape == list(shape) else tensor.reshape(shape)

    def element(self, tensor: Tensor, indices: Sequence[Scalar]) -> Number:
        if self._loops and (map_ := _affine_map(self._loops, tensor, indices)) is not None:
            return self._loops.operands.setdefault((tensor, map_), Number(self, self.new_name(), tensor.dtype))
        return self.extract(tensor, indices, f"{{{IN_RANGE}}}")

    def extract(self, tensor: Tensor, indices: Sequence[Scalar], attributes: str) -> Number:
        names = _names([self.number(index, "index") for index in indices])
        name = self.write(f"tensor.extract {tensor.name}[{names}] {attributes} : {tensor.type}")
        return Number(self, name, tensor.dtype)

    def function(self, outputs: Sequence[Tensor]) -> tuple[str, str]:
        """Its name, which is the same for the same code, and its text."""
        arguments = ", ".join(f"{each.name}: {each.type}" for each in self.inputs)
        ending = f"return {_names(outputs)} : {_types(outputs)}" if outputs else "return"
        text = "\n".join([f"({arguments}) -> ({_types(outputs)}) {{", *self.lines, ending, "}"])
        name = f"boardrun_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        return name, f"func.func private @{name}{text}"

    def _behind_barriers(self, tensors: Sequence[Tensor], body: str) -> str:
        """The body of a loop, which gets each of those tensors through a barrier."""
        for tensor in tensors:
            if re.search(use := rf"{tensor.name}\b", body):
                name = self.write(f"util.optimization_barrier {tensor.name} : {tensor.type}")
                if sizes := _dynamic(tensor.shape):
                    name = self.write(f"flow.tensor.tie_shape {name} : {tensor.type}{{{sizes}}}")
                body = re.sub(use, name, body)
        return body

    def _declare(self, variable: str, first: Array) -> str:
        type_ = tensor_type(first.dtype.name, first.shape)
        self.globals[variable] = f"ml_program.global private mutable @{variable}({_literal(first)}) : {type_}"
        return f"@{variable} : {type_}"

    def _with_sizes(self, name: str, dtype: str, shape: Sequence[Any]) -> Tensor:
        def size(axis: int) -> Number:
            operands = f"{name}, {self.number(axis, 'index').name}"
            return Number(self, self.write(f"tensor.dim {operands} : {tensor_type(dtype, shape)}"), "index")

        return Tensor(self, name, dtype, [each if isinstance(each, int) else size(at) for at, each in enumerate(shape)])

    def _empty(self, shape: Sequence[Scalar], dtype: str) -> Tensor:
        return Tensor(self, self.write(f"tensor.empty({_dynamic(shape)}) : {tensor_type(dtype, shape)}"), dtype, shape)

    @contextmanager
    def _inside(self, sizes: Sequence[Scalar]) -> Iterator[_Loops]:
        self._outside, self.lines = self.lines, []
        indices = [Number(self, self.write(f"linalg.index {axis} : index"), "index") for axis in range(len(sizes))]
        self._loops = _Loops(sizes, indices, body=self.lines)
        yield self._loops
        self.lines, self._loops = self._outside, None

    def _generic(self, loops: _Loops, numbers: Sequence[Number], outs: Sequence[tuple[Tensor, str]]) -> list[Tensor]:
        """Each of `outs` has the name of its element in the body."""
        axes, starts = [f"d{axis}" for axis in range(len(loops.sizes))], [tensor for tensor, _ in outs]
        operands, rank = [tensor for tensor, _ in loops.operands], starts[0].rank
        maps = [map_ for _, map_ in loops.operands] + [", ".join(axes[:rank])] * len(outs)
        kinds = json.dumps(["parallel" if axis < rank else "reduction" for axis in range(len(axes))])
        arguments = [f"{each.name}: {each.type}" for each in loops.operands.values()]
        arguments += [f"{name}: {mlir_type(tensor.dtype)}" for tensor, name in outs]
        results = [Tensor(self, self.new_name(), each.dtype, each.shape) for each in starts]
        maps = [f"affine_map<({', '.join(axes)}) -> ({map_})>" for map_ in maps]
        self.lines += [
            f"{_names(results)} = linalg.generic {{indexing_maps = [{', '.join(maps)}], iterator_types = {kinds}}}",
            f"ins({_names(operands)} : {_types(operands)})" if operands else "",
            f"outs({_names(starts)} : {_types(starts)}) {{ ^bb0({', '.join(arguments)}):",
            *loops.body,
            f"linalg.yield {_names(numbers)} : {_types(numbers)} }} -> ({_types(starts)})",
        ]
        return results


def _affine_map(loops: _Loops, tensor: Tensor, indices: Sequence[Scalar]) -> str | None:
    axes = []
    for size, index in zip(tensor.shape, indices, strict=True):
        if index in loops.indices and size == loops.sizes[axis := loops.indices.index(index)]:
            axes.append(f"d{axis}")
        elif (size, index) == (1, 0):
            axes.append("0")
        else:
            return None
    used = [axis for axis in axes if axis != "0"]
    return ", ".join(axes) if len(set(used)) == len(used) else None


def _literal(array: Array) -> str:
    values = json.dumps(array.tolist()) if array.dtype == bool else f'"0x{array.tobytes().hex()}"'
    return f"dense<{values if array.size else ''}> : {tensor_type(array.dtype.name, array.shape)}"


def _size(size: Scalar) -> str:
    return size.name if isinstance(size, Number) else str(size)


def _dynamic(shape: Sequence[Scalar]) -> str:
    return _names([size for size in shape if isinstance(size, Number)])


def _names(values: Sequence[Number | Tensor]) -> str:
    return ", ".join(value.name for value in values)


def _types(values: Sequence[Number | Tensor]) -> str:
    return ", ".join(value.type for value in values)
