"""Replaces one operation of `arith` or `math` by a Python function of Numbers."""

from collections.abc import Callable, Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg, tensor

from boardrun.compiler.ir_repairs.loops import size_value
from boardrun.compiler.ir_repairs.sites import Site
from boardrun.compiler.kernels.kernel import Kernel, Layout
from boardrun.compiler.kernels.numbers import Number
from boardrun.compiler.operations import nested
from boardrun_proto import dtypes


def element_type(type_: Any) -> Any:
    """Returns the type of a tensor's elements. A scalar is its own element."""
    return type_.element_type if isinstance(type_, ir.ShapedType) else type_


def dtype_of(value: Any) -> str:
    """Returns NumPy's name for the elements of a scalar or a tensor, or MLIR's where NumPy has none."""
    name = str(element_type(value.type))
    return dtypes.BY_MLIR[name].name if name in dtypes.BY_MLIR else name


def layout_of(value: Any) -> Layout:
    """Describes a tensor as an input of a Kernel."""
    return dtype_of(value), [None if size < 0 else size for size in value.type.shape]


def is_in_kernel(operation: Any) -> bool:
    """Returns whether it may become machine code. IREE's VM computes the other scalars, with C's library."""
    if isinstance(operation.results[0].type, ir.ShapedType):
        return True
    parent = operation.parent
    while parent.name.startswith("scf."):
        parent = parent.parent
    if parent.name == "util.func":  # a private one may be inlined into a kernel
        return "sym_visibility" in parent.attributes and parent.attributes["sym_visibility"].value == "private"
    return bool(parent.name != "util.initializer")


def is_of_tensors(site: Site) -> bool:
    return isinstance(site.operation.result.type, ir.RankedTensorType)


def as_loops(site: Site) -> None:
    """Makes an operation on tensors into a linalg.generic, in which it is an operation on scalars."""
    operation, type_ = site.operation, site.operation.result.type
    operands = list(operation.operands)
    sizes = [size_value(operands[0], axis) if size < 0 else size for axis, size in enumerate(type_.shape)]
    maps = [ir.AffineMap.get_identity(type_.rank)] * (len(operands) + 1)
    kinds = ir.ArrayAttr.get([ir.Attribute.parse("#linalg.iterator_type<parallel>")] * type_.rank)
    generic = linalg.GenericOp([type_], operands, [tensor.empty(sizes, type_.element_type)], maps, kinds)
    body = generic.regions[0].blocks.append(*(each.type.element_type for each in generic.operands))
    with ir.InsertionPoint(body):
        attributes = {name: operation.attributes[name] for name in operation.attributes}
        element = ir.Operation.create(operation.name, [type_.element_type], list(body.arguments)[:-1], attributes)
        linalg.yield_([element.result])
    operation.result.replace_all_uses_with(generic.result)
    operation.erase()


def replace_scalar(operation: Any, function: Callable[..., Number]) -> None:
    """Replaces an operation on scalars. `function` gets its operands."""
    kernel, operands = Kernel([]), list(operation.operands)
    numbers = [Number(kernel, kernel.new_name(), dtype_of(operand)) for operand in operands]
    (replacement,) = write_inline(kernel, numbers, operands, [function(*numbers)])
    operation.result.replace_all_uses_with(replacement)
    operation.erase()


def write_inline(kernel: Kernel, inputs: Sequence[Any], operands: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    """Writes a kernel at the insertion point, with `operands` for its `inputs`. Returns the values of `outputs`."""
    arguments = ", ".join(f"{each.name}: {each.type}" for each in inputs)
    names = ", ".join(each.name for each in outputs)
    types = ", ".join(each.type for each in outputs)
    ending = f"return {names} : {types}" if outputs else "return"
    lines = [f"func.func @kernel({arguments}) -> ({types}) {{", *kernel.lines, ending, "}"]
    parsed = ir.Module.parse("\n".join(lines))
    function = parsed.body.operations[0].operation
    for operation in nested(function):
        operation.location = ir.Location.current
    block = function.regions[0].blocks[0]
    for argument, operand in zip(block.arguments, operands, strict=True):
        argument.replace_all_uses_with(operand)
    *body, last = list(block.operations)
    results = list(last.operands)
    last.erase()
    for view in body:
        ir.InsertionPoint.current.insert(view.detach_from_parent())
    return results
