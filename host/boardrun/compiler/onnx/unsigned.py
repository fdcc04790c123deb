"""IREE divides unsigned integers as if they were signed, so uint8 goes through a wider signed type."""

from collections.abc import Iterator

import onnx
from onnx import TensorProto
from onnx.helper import make_node

from boardrun.compiler.onnx.graphs import Scope
from boardrun_proto.errors import ModelError

# IREE cannot cast back to these, and nothing is wider than the last.
_REFUSED = (TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64)


def widen_division(node: onnx.NodeProto, scope: Scope) -> Iterator[onnx.NodeProto]:
    divides = node.op_type in ("Div", "Mod") and node.output[0] in scope.types
    unsigned = scope.types[node.output[0]].elem_type if divides else TensorProto.UNDEFINED
    if unsigned in _REFUSED:
        raise ModelError(
            f'"{node.output[0]}" is a {node.op_type} of {TensorProto.DataType.Name(unsigned).lower()}, '
            "which IREE computes as signed; export the model with a signed type that holds its values"
        )
    if unsigned != TensorProto.UINT8:
        yield node
        return
    wide = TensorProto.INT32
    *operands, result = (scope.declare(wide, scope.shape(name)) for name in (*node.input, *node.output))
    for name, operand in zip(node.input, operands, strict=True):
        yield make_node("Cast", [name], [operand], to=wide)
    # Mod loses its `fmod`, which makes no difference without negative numbers.
    yield make_node(node.op_type, operands, [result])
    yield make_node("Cast", [result], node.output, to=unsigned)
