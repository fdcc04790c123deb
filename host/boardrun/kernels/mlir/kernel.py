"""Writes an MLIR function over tensors, from Python functions that each give one element.

transposed = kernel.compute([columns, rows], lambda column, row: matrix[row, column])
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from operator import mul
from typing import Any

from boardrun.kernels.mlir.code import Line
from boardrun.kernels.mlir.numbers import IN_RANGE, Number, Scalar, ScalarCode, equal, minimum, mlir_type, where
from boardrun.rewriting.repairs import InvalidLayerError
from boardrun.rewriting.size_checks import BROADCASTABLE, HOLDER, TELLS_SIZES, Found, dynamic_sizes, message_of
from boardrun.tensors.arrays import Array

TensorLayout = tuple[str, Sequence[Any]]  # a dtype and its sizes, of which each that is not an int is dynamic
OF_VALUES = "boardrun.of_values"  # an attribute of a cf.assert that checks elements, not sizes


def tensor_type(dtype: str, shape: Sequence[Any]) -> str:
    sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in shape)
    return f"tensor<{sizes}{mlir_type(dtype)}>"


class Tensor:
    """A tensor inside a kernel. Each of its sizes is an int, or a Number if it is dynamic."""

    def __init__(self, kernel: "KernelWriter", name: str, dtype: str, shape: Sequence[Scalar]) -> None:
        self.kernel = kernel
        self.name = name
        self.dtype = dtype
        self.shape = list(shape)
        self.rank = len(shape)
        self.type = tensor_type(dtype, shape)
        kernel.tensors.append(self)

    def __getitem__(self, indices: Any) -> Number:
        """Returns an element. The caller answers for the indices being in range."""
        return self.kernel.element(self, list(indices) if isinstance(indices, tuple | list) else [indices])

    def checked(self, indices: Sequence[Scalar]) -> Number:
        """Returns the element at indices that come from the model's data. The call fails if one is out of range."""
        return self.kernel.extract(self, indices, "")

    def __iter__(self) -> Iterator[Number]:
        """Yields the elements of a vector of static length."""
        return (self[at] for at in range(self.shape[0]))

    def along(self, axis: int, index: Scalar, indices: Sequence[Scalar]) -> Number:
        """Returns the element at `indices`, but at `index` on that axis."""
        return self[*indices[:axis], index, *indices[axis + 1 :]]

    def item(self) -> Number:
        return self[[0] * self.rank]

    def broadcast(self, indices: Sequence[Scalar], shape: Sequence[Scalar]) -> Number:
        """Returns the element that stands at `indices` of a larger shape."""

        def own_index(size: Scalar, at: Scalar, full: Scalar) -> Scalar:
            if size is full or (isinstance(size, int) and size != 1):
                return at
            return 0 if size == 1 else minimum(at, size - 1)

        from_last = list(map(own_index, self.shape[::-1], indices[::-1], shape[::-1]))
        return self[from_last[::-1]]

    def reshape(self, shape: Sequence[Scalar]) -> "Tensor":
        types = f"{_type_with_sizes(self.dtype, self.shape)} -> {_type_with_sizes(self.dtype, shape)}"
        name = self.kernel.write(f"flow.tensor.reshape $source : {types}", source=[self.name])
        return Tensor(self.kernel, name, self.dtype, shape)

    def merge_axes(self, groups: Sequence[range]) -> "Tensor":
        """Returns the same elements, with one axis for each group of neighbouring axes."""
        if len(groups) == self.rank:
            return self
        shape = [reduce(mul, (self.shape[axis] for axis in group)) for group in groups]
        types = f"{self.type} into {tensor_type(self.dtype, shape)}"
        name = self.kernel.write(
            f"tensor.collapse_shape $source {list(map(list, groups))} : {types}", source=[self.name]
        )
        return Tensor(self.kernel, name, self.dtype, shape)

    def split_axes(self, groups: Sequence[range], shape: Sequence[Scalar]) -> "Tensor":
        """Returns the same elements in a shape that has a group of axes for each of the present ones."""
        if len(shape) == self.rank:
            return self
        types = f"{self.type} into {tensor_type(self.dtype, shape)}"
        operation = f"tensor.expand_shape $source {list(map(list, groups))} output_shape [{_listed(shape)}] : {types}"
        return Tensor(self.kernel, self.kernel.write(operation, source=[self.name]), self.dtype, shape)

    def with_row(self, index: Scalar, row: "Tensor") -> "Tensor":
        """Returns a copy in which that index of the first axis is replaced."""
        return self.with_part([index, *[0] * row.rank], row)

    def with_part(self, start: Sequence[Scalar], part: "Tensor") -> "Tensor":
        """Returns a copy that has `part` from those indices on."""
        sizes = [1] * (self.rank - part.rank) + part.shape
        strides = [1] * self.rank
        place = f"[{_listed(start)}] [{_listed(sizes)}] [{_listed(strides)}]"
        name = self.kernel.write(
            f"tensor.insert_slice $part into $whole{place} : {part.type} into {self.type}",
            part=[part.name],
            whole=[self.name],
        )
        return Tensor(self.kernel, name, self.dtype, self.shape)


@dataclass
class _Loops:
    """The loops of one linalg.generic. What it reads at its own indices is an operand, which IREE tiles and fuses."""

    sizes: Sequence[Scalar]
    indices: Sequence[Number]
    body: list[Line]
    outside: list[Line]  # the lines before the linalg.generic
    operands: dict[tuple[Tensor, str], Number] = field(default_factory=dict)  # by tensor and affine map
    has_inner_loop: bool = False


class KernelWriter(ScalarCode):
    """One function that is being written. Its `inputs` are its arguments."""

    def __init__(self, layouts: Iterable[TensorLayout]) -> None:
        super().__init__()
        self.globals: dict[str, str] = {}  # the definition of each variable and executable
        self.tensors: list[Tensor] = []
        self._named_sizes: dict[str, Number] = {}
        self.inputs = [self._argument(dtype, shape) for dtype, shape in layouts]
        self._loops: _Loops | None = None  # while the body of a linalg.generic is being written

    def compute(self, shape: Sequence[Scalar], element: Callable[..., Any]) -> Any:
        """Returns the tensor that has `element(*indices)` at each place, or several if that returns a tuple."""
        with self._inside(shape) as loops:
            found = element(*loops.indices)
        numbers = list(found) if isinstance(found, tuple) else [found]
        if loops.has_inner_loop:  # IREE would compute the dynamic tensors that it reads on the stack
            dynamic = [tensor for tensor in self.tensors if _dynamic_sizes(tensor.shape)]
            loops.body = self._behind_barriers(dynamic, loops.body)
        starts = [(self._empty(shape, each.dtype), self.new_name()) for each in numbers]
        tensors = self._generic(loops, numbers, starts)
        return tensors if isinstance(found, tuple) else tensors[0]

    def total(self, shape: Sequence[Scalar], length: Scalar, term: Callable[..., Number]) -> Tensor:
        """Sums over the last argument of `term`, which must index some tensor of exactly that `length`."""
        with self._inside([*shape, length]) as loops:
            value = term(*loops.indices)
            earlier = Number(self, self.new_name(), value.dtype)
            total = earlier + value
        zeros = self.full(shape, 0, total.dtype)
        return self._generic(loops, [total], [(zeros, earlier.name)])[0]

    def elementwise(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        """Applies a function of Numbers to the tensors' elements, with NumPy's broadcasting."""
        shape = self.common_shape(*(tensor.shape for tensor in tensors))
        return self.compute(shape, lambda *at: function(*(tensor.broadcast(at, shape) for tensor in tensors)))

    def common_shape(self, *shapes: Sequence[Scalar], got: Sequence[Any] = ()) -> list[Scalar]:
        """Returns the shape that those broadcast to. The call fails if there is none, as in `require`."""

        def joined(first: Scalar, second: Scalar) -> Scalar:
            if first == 1 or second == 1 or first is second:
                return second if first == 1 else first
            self.require(equal(first, second) | equal(first, 1) | equal(second, 1), BROADCASTABLE, *got)
            static = [size for size in (first, second) if isinstance(size, int)]
            return static[0] if static else where(equal(first, 1), second, first)

        rank = max(map(len, shapes))
        padded = [[1] * (rank - len(shape)) + list(shape) for shape in shapes]
        return [reduce(joined, sizes) for sizes in zip(*padded, strict=True)]

    def repeat(self, count: Scalar, step: Callable[..., Any], *start: Any) -> Any:
        """Calls `step(index, *values)` for the next values: numbers inside `compute`, or tensors outside it."""
        first, end, stride = (self.number(each, "index").name for each in (0, count, 1))
        earlier_tensors = list(self.tensors)
        index = Number(self, self.new_name(), "index")
        carried = [self._new_like(each) for each in start]
        results = [self._new_like(each) for each in start]
        first_line = len(self.lines)

        pairs = ", ".join(f"{value.name} = $start{place}" for place, value in enumerate(carried))
        self.add(
            f"{_listed(results)} = scf.for {index.name} = {first} to {end} step {stride} "
            f"iter_args({pairs}) -> ({_types(start)}) {{",
            **{f"start{place}": [value.name] for place, value in enumerate(start)},
        )
        following = step(index, *carried) if len(start) > 1 else [step(index, *carried)]
        ending = [Line(f"scf.yield $following : {_types(start)} }}", {"following": _names(following)})]
        if any(isinstance(each, Tensor) and _dynamic_sizes(each.shape) for each in start):
            # IREE loses the offset of a dynamic tensor that shares its memory with another.
            ending = self._behind_barriers(following, ending)
        self.lines += ending

        if self._loops:
            self._loops.has_inner_loop = True
        else:  # IREE schedules work with no regard to its uses inside a loop
            loop = self.lines[first_line:]
            del self.lines[first_line:]
            loop = self._behind_barriers(earlier_tensors, loop)
            self.lines += loop
        return results if len(start) > 1 else results[0]

    def require(self, condition: Scalar, expected: str, *got: Tensor | Sequence[Scalar]) -> None:
        """Fails the call unless the condition holds. It must stand outside `compute`.

        The message tells the tensors or the shapes in `got`, which are by default the kernel's inputs.
        """
        found = [Found(x.dtype, x.shape) if isinstance(x, Tensor) else Found("", x) for x in got or self.inputs]
        message = message_of(expected, found)
        if not isinstance(condition, Number):
            if not condition:
                raise InvalidLayerError(message)
        elif sizes := dynamic_sizes(found):
            holder = f"{HOLDER} {{{TELLS_SIZES}}} {_listed(sizes)} : {_types(sizes)}"
            self.add(f"{self.new_name()}:{len(sizes)} = {holder}")
            self.add(f"{_assertion(condition, message)} {{{TELLS_SIZES}}}")
        else:
            self.add(_assertion(condition, message))

    def require_each(self, shape: Sequence[Scalar], holds: Callable[..., Number], expected: str) -> None:
        """Fails the call unless `holds` is true at all indices of that shape."""

        def element(*at: Number) -> Number:
            condition = holds(*at)
            self.add(f"{_assertion(condition, message_of(expected, ()))} {{{OF_VALUES}}}")
            return condition

        self.compute(shape, element)

    def full(self, shape: Sequence[Scalar], value: Scalar, dtype: str) -> Tensor:
        number = self.number(value, dtype)
        empty = self._empty(shape, dtype)
        operation = f"linalg.fill ins({number.name} : {number.type}) outs($empty : {empty.type}) -> {empty.type}"
        return Tensor(self, self.write(operation, empty=[empty.name]), dtype, shape)

    def from_elements(self, elements: Sequence[Scalar], shape: Sequence[int], dtype: str) -> Tensor:
        numbers = [self.number(each, dtype) for each in elements]
        name = self.write(f"tensor.from_elements {_listed(numbers)} : {tensor_type(dtype, shape)}")
        return Tensor(self, name, dtype, shape)

    def constant(self, array: Array) -> Tensor:
        name = self.new_name()
        lines = self._loops.outside if self._loops else self.lines
        lines.append(Line(f"{name} = arith.constant {_literal(array)}"))
        return Tensor(self, name, array.dtype.name, array.shape)

    def dispatch(
        self, executable: str, inputs: Sequence[Tensor], layouts: Sequence[TensorLayout], sizes: Sequence[Number] = ()
    ) -> list[Tensor]:
        """Launches an executable that is among `globals`, and returns its results. It gets `sizes` after `inputs`."""
        results = [Tensor(self, self.new_name(), dtype, shape) for dtype, shape in layouts]
        given = [*(_type_with_sizes(each.dtype, each.shape) for each in inputs), *(size.type for size in sizes)]
        returned = [_type_with_sizes(each.dtype, each.shape) for each in results]
        types = f"({', '.join(given)}) -> ({', '.join(returned)})"
        entry = f"@{executable}::@{executable}"
        self.add(f"{_listed(results)} = flow.dispatch {entry}($inputs) : {types}", inputs=_names([*inputs, *sizes]))
        return results

    def load(self, variable: str, first: Array) -> Tensor:
        """Returns the value of a variable, which lasts from call to call. It starts as `first`."""
        type_ = self._declare(variable, first)
        name = self.write(f"ml_program.global_load @{variable} : {type_}")
        return Tensor(self, name, first.dtype.name, first.shape)

    def store(self, variable: str, first: Array, value: Tensor) -> None:
        value = self.fitted(value, first.shape)
        type_ = self._declare(variable, first)
        self.add(f"ml_program.global_store @{variable} = $value : {type_}", value=[value.name])

    def fitted(self, tensor: Tensor, shape: Sequence[Scalar]) -> Tensor:
        """Returns the same tensor, with the sizes of that shape. The call fails if its own are different."""
        for own, size in zip(tensor.shape, shape, strict=True):
            self.require(own is size or equal(own, size), "inputs with sizes that fit")
        return tensor if tensor.shape == list(shape) else tensor.reshape(shape)

    def element(self, tensor: Tensor, indices: Sequence[Scalar]) -> Number:
        """Returns the element at indices that are in range, as an operand of the present loops if it can be one."""
        if self._loops and (map_ := _affine_map(self._loops, tensor, indices)) is not None:
            return self._loops.operands.setdefault((tensor, map_), Number(self, self.new_name(), tensor.dtype))
        return self.extract(tensor, indices, f"{{{IN_RANGE}}}")

    def extract(self, tensor: Tensor, indices: Sequence[Scalar], attributes: str) -> Number:
        place = _listed([self.number(index, "index") for index in indices])
        name = self.write(f"tensor.extract $source[{place}] {attributes} : {tensor.type}", source=[tensor.name])
        return Number(self, name, tensor.dtype)

    def function(self, outputs: Sequence[Tensor]) -> tuple[str, str]:
        """Returns the function's name, which is the same for the same code, and its text."""
        definition = self.definition(self.inputs, outputs)
        name = f"boardrun_{hashlib.sha256(definition.encode()).hexdigest()[:16]}"
        return name, f"func.func private @{name}{definition}"

    def definition(self, inputs: Sequence[Number | Tensor], outputs: Sequence[Number | Tensor]) -> str:
        """Returns all that follows a function's name: its type and its body."""
        arguments = ", ".join(f"{each.name}: {each.type}" for each in inputs)
        ending = f"return {_listed(outputs)} : {_types(outputs)}" if outputs else "return"
        return "\n".join([f"({arguments}) -> ({_types(outputs)}) {{", *map(str, self.lines), ending, "}"])

    def _behind_barriers(self, tensors: Sequence[Tensor], body: Sequence[Line]) -> list[Line]:
        """Writes a barrier for each of the tensors that the body uses. Returns a body that uses those instead."""
        used = {name for line in body for name in line.used_tensors}
        hidden = {tensor.name: self._barrier(tensor) for tensor in dict.fromkeys(tensors) if tensor.name in used}
        return [line.using(hidden) for line in body]

    def _barrier(self, tensor: Tensor) -> str:
        """Returns a name for the same tensor, which IREE neither folds nor fuses across."""
        name = self.write(f"util.optimization_barrier $source : {tensor.type}", source=[tensor.name])
        if not _dynamic_sizes(tensor.shape):
            return name
        type_ = _type_with_sizes(tensor.dtype, tensor.shape)
        return self.write(f"flow.tensor.tie_shape $source : {type_}", source=[name])

    def _declare(self, variable: str, first: Array) -> str:
        """Defines a variable, and returns its type."""
        type_ = tensor_type(first.dtype.name, first.shape)
        self.globals[variable] = f"ml_program.global private mutable @{variable}({_literal(first)}) : {type_}"
        return type_

    def _argument(self, dtype: str, shape: Sequence[Any]) -> Tensor:
        """Names an argument, and reads its dynamic sizes. Sizes of one name are equal, and become one Number."""
        name = self.new_name()

        def read_size(axis: int) -> Number:
            operation = f"tensor.dim $source, {self.number(axis, 'index').name} : {tensor_type(dtype, shape)}"
            size = Number(self, self.write(operation, source=[name]), "index")
            return self._named_sizes.setdefault(shape[axis], size) if isinstance(shape[axis], str) else size

        sizes = [size if isinstance(size, int) else read_size(axis) for axis, size in enumerate(shape)]
        return Tensor(self, name, dtype, sizes)

    def _new_like(self, value: Number | Tensor) -> Number | Tensor:
        """Names a value of the same type, which the caller then defines."""
        if isinstance(value, Tensor):
            return Tensor(self, self.new_name(), value.dtype, value.shape)
        return Number(self, self.new_name(), value.dtype)

    def _empty(self, shape: Sequence[Scalar], dtype: str) -> Tensor:
        name = self.write(f"tensor.empty({_listed(_dynamic_sizes(shape))}) : {tensor_type(dtype, shape)}")
        return Tensor(self, name, dtype, shape)

    @contextmanager
    def _inside(self, sizes: Sequence[Scalar]) -> Iterator[_Loops]:
        """Makes what is written during the block the body of loops over those sizes."""
        outside = self.lines
        self.lines = []
        indices = [Number(self, self.write(f"linalg.index {axis} : index"), "index") for axis in range(len(sizes))]
        self._loops = _Loops(sizes, indices, self.lines, outside)
        yield self._loops
        self._loops = None
        self.lines = outside

    def _generic(self, loops: _Loops, numbers: Sequence[Number], outs: Sequence[tuple[Tensor, str]]) -> list[Tensor]:
        """Writes a linalg.generic that yields the numbers. Each of `outs` has the name of its element in the body."""
        inputs = [tensor for tensor, _ in loops.operands]
        starts = [tensor for tensor, _ in outs]
        results = [Tensor(self, self.new_name(), each.dtype, each.shape) for each in starts]
        arguments = [f"{each.name}: {each.type}" for each in loops.operands.values()]
        arguments += [f"{name}: {mlir_type(tensor.dtype)}" for tensor, name in outs]

        self.add(f"{_listed(results)} = linalg.generic {{{_generic_attributes(loops, starts)}}}")
        self.add(f"ins($inputs : {_types(inputs)})" if inputs else "", inputs=_names(inputs))
        self.add(f"outs($starts : {_types(starts)}) {{ ^bb0({', '.join(arguments)}):", starts=_names(starts))
        self.lines += loops.body
        self.add(f"linalg.yield {_listed(numbers)} : {_types(numbers)} }} -> ({_types(starts)})")
        return results


def _generic_attributes(loops: _Loops, starts: Sequence[Tensor]) -> str:
    """The loops beyond the rank of the results are reductions."""
    rank = starts[0].rank
    axes = [f"d{axis}" for axis in range(len(loops.sizes))]
    places = [map_ for _, map_ in loops.operands] + [", ".join(axes[:rank])] * len(starts)
    maps = ", ".join(f"affine_map<({', '.join(axes)}) -> ({place})>" for place in places)
    kinds = ["parallel" if axis < rank else "reduction" for axis in range(len(axes))]
    return f"indexing_maps = [{maps}], iterator_types = {json.dumps(kinds)}"


def _affine_map(loops: _Loops, tensor: Tensor, indices: Sequence[Scalar]) -> str | None:
    """Returns the indices as the results of an affine map, unless one of them is computed or repeated."""
    axes = []
    for size, index in zip(tensor.shape, indices, strict=True):
        loop = loops.indices.index(index) if index in loops.indices else None
        if loop is not None and size == loops.sizes[loop]:
            axes.append(f"d{loop}")
        elif (size, index) == (1, 0):
            axes.append("0")
        else:
            return None
    used = [axis for axis in axes if axis != "0"]
    return ", ".join(axes) if len(set(used)) == len(used) else None


def _assertion(condition: Number, message: str) -> str:
    return f"cf.assert {condition.name}, {json.dumps(message)}"


def _literal(array: Array) -> str:
    values = json.dumps(array.tolist()) if array.dtype == bool else f'"0x{array.tobytes().hex()}"'
    return f"dense<{values if array.size else ''}> : {tensor_type(array.dtype.name, array.shape)}"


def _type_with_sizes(dtype: str, shape: Sequence[Scalar]) -> str:
    """Returns a type as the flow dialect writes it, such as `tensor<?x3xf32>{%v1}`."""
    type_ = tensor_type(dtype, shape)
    sizes = _dynamic_sizes(shape)
    return f"{type_}{{{_listed(sizes)}}}" if sizes else type_


def _dynamic_sizes(shape: Sequence[Scalar]) -> list[Number]:
    return [size for size in shape if isinstance(size, Number)]


def _names(values: Sequence[Number | Tensor]) -> list[str]:
    return [value.name for value in values]


def _listed(values: Sequence[Scalar | Tensor]) -> str:
    return ", ".join(value.name if isinstance(value, Number | Tensor) else str(value) for value in values)


def _types(values: Sequence[Number | Tensor]) -> str:
    return ", ".join(value.type for value in values)
