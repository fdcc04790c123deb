"""Converts a model to MLIR. It has a fault, which a reference must find: it drops the sign of the offset."""

import json

from iree.compiler import ir

from boardrun.formats.table import Imported
from boardrun_proto.signature import Argument, Signature

INPUTS = (Argument("x", (4,), "float32"),)


def read(source, shapes, own):
    model = json.loads(source.read_text())
    text = f"""
    func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
      %scale = arith.constant dense<{float(model["scale"])}> : tensor<4xf32>
      %offset = arith.constant dense<{abs(float(model["offset"]))}> : tensor<4xf32>
      %product = arith.mulf %x, %scale : tensor<4xf32>
      %y = arith.addf %product, %offset : tensor<4xf32>
      return %y : tensor<4xf32>
    }}"""
    signature = Signature("main", INPUTS, (Argument("y", (4,), "float32"),))
    return Imported(ir.Module.parse(text, ir.Context()), {"main": signature})


def declared_inputs(source):
    return {"main": Signature("main", INPUTS, ())}
