"""Writes signatures and expected parameters into `iree.reflection`, which survives compilation."""

import re
from collections.abc import Mapping
from typing import Any

from iree.compiler import ir

from boardrun.formats.table import Imported
from boardrun.rewriting.operations import public_functions
from boardrun.rewriting.reflection import own_signatures, reflect
from boardrun.rewriting.state import may_change_state, may_reuse_inputs, output_buffers, written_inputs
from boardrun_proto import dtypes
from boardrun_proto.errors import ModelError
from boardrun_proto.signature import Signature, refine, to_json
from boardrun_proto.vmfb.stamps import (
    OUTPUT_BUFFERS_STAMP,
    PARAMETERS_STAMP,
    REUSES_STAMP,
    ROUTINES_STAMP,
    SHAPES_STAMP,
    SIGNATURE_STAMP,
    STATELESS_STAMP,
    WRITES_STAMP,
)

_STRING = r'"(?:[^"\\]|\\.)*"'
_PARAMETER = re.compile(
    rf"#(?:stream|flow)\.parameter\.named<(?:({_STRING})::)?({_STRING})> : "
    r"tensor<((?:\d+x)*)(complex<\w+>|\w+)>"
)


def stamp(imported: Imported, described: Mapping[str, Signature], has_routines: bool = False) -> None:
    """Stamps what the source says of each function, with the user's description over it."""
    module = imported.module.operation
    with module.context:
        functions = public_functions(module)
        if not functions:
            raise ModelError("expected a model, but it has no public function (func.func or util.func)")
        signatures = own_signatures(functions) | dict(imported.signatures)
        prefix = (module.attributes["sym_name"].value if "sym_name" in module.attributes else "module") + "."
        for wanted, description in described.items():
            name = wanted if wanted in functions else wanted.removeprefix(prefix)
            if name not in functions:
                raise ModelError(f"the signature describes {wanted!r}, but the module has {', '.join(functions)}")
            signatures[name] = refine(signatures[name], description) if name in signatures else description
        for name, signature in signatures.items():
            reflect(functions[name], SIGNATURE_STAMP, to_json(signature))
        for name, shapes in imported.stored_shapes.items():
            reflect(functions[name], SHAPES_STAMP, shapes)
        stateful = may_change_state(module)
        reuses = may_reuse_inputs(module)
        for name, function in functions.items():
            reflect(function, STATELESS_STAMP, name not in stateful)
            if written := written_inputs(function):
                reflect(function, WRITES_STAMP, written)
            if buffers := output_buffers(function):
                reflect(function, OUTPUT_BUFFERS_STAMP, buffers)
            if reuses:
                reflect(function, REUSES_STAMP, True)
        if parameters := _parameters(module):
            reflect(next(iter(functions.values())), PARAMETERS_STAMP, parameters)
        if has_routines:
            reflect(next(iter(functions.values())), ROUTINES_STAMP, True)


def _parameters(module: Any) -> list[tuple[str, str, str, list[int]]]:
    text = module.get_asm(large_elements_limit=1, large_resource_limit=1, assume_verified=True)
    return [
        (
            ir.Attribute.parse(scope).value if scope else "",
            ir.Attribute.parse(key).value,
            dtypes.BY_MLIR[element].name,
            [int(size) for size in sizes.split("x")[:-1]],
        )
        for scope, key, sizes, element in dict.fromkeys(_PARAMETER.findall(text))
        if element in dtypes.BY_MLIR
    ]
