"""Reads an exported program into MLIR, by converting it to ONNX and giving that to ONNX's reader."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from boardrun.formats.table import Imported, Shapes, reader_of
from boardrun.formats.torch.program import FUNCTION, Program
from boardrun.rewriting.repairs import Suspect
from boardrun.tensors.arrays import Array
from boardrun_proto.signature import Signature

if TYPE_CHECKING:
    from boardrun.kernels.int8.launch import Int8Kernels


class _Converted(NamedTuple):
    path: Path  # of the ONNX file
    layers: Mapping[str, str]  # the name of each ONNX node's layer
    updated_inputs: list[str]
    state: list[Array]  # the first values


def read(source: Path, shapes: Shapes, int8: "Int8Kernels | None") -> Imported:
    from boardrun.formats.torch.binding import bind

    program = Program(source)
    with _converted(program, shapes) as converted:
        imported = reader_of(converted.path).read(converted.path, {}, int8)
    bind(imported.module, program, converted.updated_inputs, converted.state)
    signature = _named(imported.signatures[FUNCTION], program)
    layers = {node: layer._replace(name=converted.layers.get(node, node)) for node, layer in imported.layers.items()}
    return replace(imported, signatures={FUNCTION: signature}, layers=layers)


def suspects(source: Path, shapes: Shapes) -> Iterator[Suspect]:
    with _converted(Program(source), shapes) as converted:
        for suspect in reader_of(converted.path).suspects(converted.path, {}):
            yield replace(suspect, layer=converted.layers.get(suspect.layer, suspect.layer))


def declared_inputs(source: Path) -> dict[str, Signature]:
    return {FUNCTION: Signature(FUNCTION, tuple(Program(source).inputs), ())}


@contextmanager
def _converted(program: Program, shapes: Shapes) -> Iterator[_Converted]:
    """Owns the ONNX file."""
    fixed = program.sizes.implied_by(program.sizes_in(shapes.get(FUNCTION, ())))
    program.sizes.check(fixed)
    # PyTorch takes seconds to import, so all that can be refused without it comes first.
    from boardrun.formats.torch.arrays import to_array
    from boardrun.formats.torch.conversion import convert
    from boardrun.formats.torch.module import TorchModule

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        module = TorchModule(program)
        layers = convert(module, fixed, path)
        converted = _Converted(
            path, layers, module.updated_inputs, [to_array(module.tensors[name]) for name in module.state]
        )
        del module  # a model may be large
        yield converted


def _named(signature: Signature, program: Program) -> Signature:
    """Returns the signature without the state, and with the program's names."""
    inputs = tuple(replace(found, name=own.name) for found, own in zip(signature.inputs, program.inputs, strict=False))
    outputs = tuple(replace(found, name=name) for found, name in zip(signature.outputs, program.outputs, strict=False))
    return Signature(FUNCTION, inputs, outputs)
