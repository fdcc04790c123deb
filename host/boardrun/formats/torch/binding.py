"""Gives the MLIR of the ONNX model what ONNX cannot say: state, inputs that are updated, and conditions on sizes."""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from iree.compiler import ir

from boardrun.formats.torch.formulas import evaluate, names_in
from boardrun.formats.torch.program import FUNCTION, Program
from boardrun.formats.torch.sizes import describe_condition
from boardrun.kernels.mlir.calls import convert, replace_with_call
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import Scalar
from boardrun.rewriting.operations import public_functions
from boardrun.rewriting.torch_types import TorchTensorType, torch_tensor_type
from boardrun.tensors.arrays import Array
from boardrun_proto import dtypes


def bind(module: Any, program: Program, updated_inputs: Sequence[str], state: Sequence[Array]) -> None:
    """Turns the function that `TorchModule.export_function` describes into one from the inputs to the outputs.

    `state` has the first values.
    """
    function = public_functions(module.operation)[FUNCTION]
    block = function.regions[0].blocks[0]
    ending = block.operations[len(block.operations) - 1]
    inputs = {argument.name: value for argument, value in zip(program.inputs, block.arguments, strict=False)}
    results = list(ending.operands)
    outputs = results[: len(program.outputs)]
    new_inputs = results[len(outputs) : len(outputs) + len(updated_inputs)]
    new_state = results[len(outputs) + len(updated_inputs) :]

    with module.context, ir.Location.unknown():
        with ir.InsertionPoint(ending):
            for number, (first, value) in enumerate(zip(state, new_state, strict=True)):
                _store(module, f"state{number}", first, value)
            for name, value in zip(updated_inputs, new_inputs, strict=True):
                ir.Operation.create(
                    "torch.overwrite.tensor.contents", [], [convert(value, inputs[name].type), inputs[name]]
                )
            ir.Operation.create("func.return", [], outputs)
        ending.erase()
        with ir.InsertionPoint(block.operations[0]):
            _check_sizes(module, program, inputs)
            for number, first in enumerate(state):
                old = block.arguments[len(inputs)]
                old.replace_all_uses_with(_load(module, f"state{number}", first, old.type))
                block.erase_argument(len(inputs))
        for name in updated_inputs:
            _make_mutable(inputs[name])
        ending = block.operations[len(block.operations) - 1]
        types = [value.type for value in block.arguments], [value.type for value in ending.operands]
        function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
    module.operation.verify()


def _load(module: Any, variable: str, first: Array, type_: Any) -> Any:
    (loaded,) = _call(module, lambda kernel: [kernel.load(variable, first)], [], [type_])
    return loaded


def _store(module: Any, variable: str, first: Array, value: Any) -> None:
    _call(module, lambda kernel, tensor: kernel.store(variable, first, tensor), [value], [])


def _make_mutable(argument: Any) -> None:
    """Lets the function write to the caller's tensor. All but that write use a copy of its value, which IREE elides."""
    value_type = argument.type
    argument.set_type(ir.Type.parse(str(replace(_tensor_type(argument), is_mutable=True))))
    uses = [(use.owner.operation, use.operand_number) for use in argument.uses]
    with ir.InsertionPoint.at_block_begin(argument.owner):
        value = ir.Operation.create("torch.copy.to_vtensor", [value_type], [argument]).result
    for user, place in uses:
        if (user.name, place) != ("torch.overwrite.tensor.contents", 1):
            user.operands[place] = value


def _check_sizes(module: Any, program: Program, inputs: Mapping[str, Any]) -> None:
    """Makes a call fail whose sizes break one of the program's conditions."""

    def write(kernel: KernelWriter, *tensors: Tensor) -> None:
        sizes: dict[str, Scalar] = {}
        for argument, tensor in zip(program.inputs, tensors, strict=True):
            sizes |= {
                name: size for name, size in zip(argument.shape or (), tensor.shape, strict=True) if name in names
            }
            if argument.name in program.numbers:
                sizes[argument.name] = tensor.item().to("index")
        for condition in conditions:
            kernel.require(evaluate(condition, sizes), describe_condition(condition))

    fixed = program.sizes_in([_tensor_type(value).shape for value in inputs.values()])
    conditions: list[ast.expr] = [each for each in program.sizes.conditions if not names_in(each) <= fixed.keys()]
    names = {name for condition in conditions for name in names_in(condition)}
    if conditions:
        _call(module, write, list(inputs.values()), [])


def _call(module: Any, write: Callable[..., Any], operands: Sequence[Any], types: Sequence[Any]) -> list[Any]:
    """Adds a call of a kernel at the current insertion point, and returns its results."""
    tensors = map(_tensor_type, operands)
    kernel = KernelWriter((dtypes.BY_MLIR[tensor.element].name, tensor.shape) for tensor in tensors)
    written = write(kernel, *kernel.inputs) or []
    placeholder = ir.Operation.create("builtin.unrealized_conversion_cast", list(types), list(operands))
    return replace_with_call(module, placeholder, kernel, written)


def _tensor_type(value: Any) -> TorchTensorType:
    tensor = torch_tensor_type(value.type)
    assert tensor
    return tensor
