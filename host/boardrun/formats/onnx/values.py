"""The values and nodes that repairs work with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import onnx
from onnx import helper

from boardrun.formats.onnx.formulas import Size
from boardrun.formats.onnx.size_names import SizeNames
from boardrun.formats.onnx.weights import Weights
from boardrun.kernels.mlir.kernel import KernelWriter
from boardrun.rewriting.repairs import RefusedError
from boardrun.tensors.arrays import Array, numpy_dtype

Shape = list[int | str | None]


def element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype)))


def dtype_of(element: int) -> str:
    return "string" if element == onnx.TensorProto.STRING else helper.tensor_dtype_to_np_dtype(element).name


def shape_of(type_: onnx.TypeProto.Tensor) -> Shape | None:
    sizes = [size.dim_value if size.HasField("dim_value") else size.dim_param or None for size in type_.shape.dim]
    return sizes if type_.HasField("shape") else None


class Branch(NamedTuple):
    """The rewritten nodes of one side of an If, which are not yet part of any graph."""

    nodes: list[onnx.NodeProto]
    outputs: list["Value"]


class Builder(Protocol):
    copies: int  # how many times the loops that are being unrolled repeat the current node
    weights: Weights
    size_names: SizeNames

    def add(self, node: "OnnxNode") -> list["Value"]: ...

    def constant(self, array: Array) -> "Value": ...

    def kernel(self, write: Callable[..., Any], *inputs: "Value | None") -> Any: ...

    def inline(self, body: Any, inputs: Sequence["Value | None"], node: "OnnxNode") -> list["Value"]: ...

    def branch(self, body: onnx.GraphProto, node: "OnnxNode") -> Branch: ...

    def adopt(self, branch: Branch) -> list["Value"]: ...

    def choose(self, condition: "Value", first: Branch, second: Branch, types: Sequence[Any]) -> list["Value"]: ...


def _binary(operator: str, is_reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        first, second = [self, self.like(other)][:: -1 if is_reflected else 1]
        return first.then(operator, second)

    return method


@dataclass(eq=False)
class Value:
    builder: Builder
    name: str
    type: onnx.TypeProto
    tensor: onnx.TensorProto | None = None  # if it is a constant
    items: "list[Value] | None" = None  # if it is a sequence
    elements: Array | None = None  # if it is computed from dynamic sizes: an int or a formula for each element
    layer: str = ""  # the name of the source's layer that it was made for
    # The node that gave it, and then each node whose repair that one is a part of.
    makers: "list[OnnxNode]" = field(default_factory=list, repr=False)

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("Add", "Sub", "Mul", "Div"))
    __radd__, __rsub__, __rmul__ = (_binary(operator, True) for operator in ("Add", "Sub", "Mul"))

    @property
    def dtype(self) -> str:
        """It is empty for a value that is no tensor."""
        return dtype_of(element) if (element := self.type.tensor_type.elem_type) else ""

    @property
    def shape(self) -> list[Any]:
        if (shape := shape_of(self.type.tensor_type)) is None:
            raise RefusedError("the rank of an input or output is not known; export the model with static shapes")
        return shape

    @property
    def sizes(self) -> list[Size]:
        """Its shape, with a formula for each dynamic size."""
        return self.builder.size_names.sizes(self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        shape = shape_of(self.type.tensor_type)
        return shape is not None and all(isinstance(size, int) for size in shape)

    @cached_property
    def array(self) -> Any:
        """None unless it is a constant."""
        return None if self.tensor is None else self.builder.weights.array(self.tensor)

    def like(self, other: Any) -> "Value":
        return other if isinstance(other, Value) else self.builder.constant(np.array(other, numpy_dtype(self.dtype)))

    def then(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        """An operator with this as its first input. A list or a number among the others becomes a constant."""
        return self.builder.add(OnnxNode(self.builder, operator, [self, *others], attributes))[0]

    def to(self, dtype: str) -> "Value":
        return self if dtype == self.dtype else self.then("Cast", to=element_type(dtype))

    def __str__(self) -> str:
        sizes = shape_of(self.type.tensor_type)
        shape = "" if sizes is None else f"[{', '.join(str(s) if isinstance(s, int) else '?' for s in sizes)}]"
        return f"{self.dtype or self.type.WhichOneof('value') or 'unknown'}{shape}"


@dataclass
class OnnxNode:
    """An operator in the form of the newest opset. `node[2]` is an input or None, and `node["axis"]` an attribute."""

    builder: Builder
    operator: str
    inputs: list[Any]
    attributes: dict[str, Any]
    wanted: Sequence[bool] = (True,)  # for each output
    domain: str = ""
    scope: Any = field(default=None, repr=False)  # the outer values that its graphs use, by name
    is_padded: bool = False  # whether a repair has padded its input, so that all its windows fit
    outputs: Sequence[Value] = field(default=(), repr=False, compare=False)  # once it is among a value's makers

    def __post_init__(self) -> None:
        self.inputs = [
            each if isinstance(each, Value | None) else self.builder.constant(np.asarray(each, _list_type(each)))
            for each in self.inputs
        ]
        self.attributes = {name: value for name, value in self.attributes.items() if value is not None}

    def __getitem__(self, key: int | str) -> Any:
        if isinstance(key, int):
            return self.inputs[key] if key < len(self.inputs) else None
        if key in self.attributes:
            return self.attributes[key]
        declared = self.schema.attributes.get(key) if self.schema else None
        return attribute_value(declared.default_value) if declared and declared.default_value.type else None

    @cached_property
    def schema(self) -> Any:
        return onnx.defs.get_schema(self.operator, self.domain) if onnx.defs.has(self.operator, self.domain) else None

    @property
    def dtype(self) -> str:
        return str(self.inputs[0].dtype)

    def again(self, *inputs: Any, **attributes: Any) -> list[Value]:
        """The same operator, with other first inputs or attributes. None removes one."""
        inputs = (*inputs, *self.inputs[len(inputs) :])
        return self.builder.add(replace(self, inputs=list(inputs), attributes=self.attributes | attributes))

    def kernel(self, write: Callable[..., Any], *inputs: Value | None) -> Any:
        """`write` gets a KernelWriter and the tensors for `inputs`, by default the node's own."""
        return self.builder.kernel(write, *(inputs or self.inputs))

    def elementwise(self, function: Callable[..., Any], *inputs: Value) -> Any:
        return self.kernel(lambda kernel, *tensors: KernelWriter.elementwise(kernel, function, *tensors), *inputs)


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [each.decode(errors="replace") for each in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _list_type(value: Any) -> Any:
    return np.int64 if isinstance(value, list) else None
