"""The configuration files of TVM's Hexagon launcher, and one run of them."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic

from boardrun.client.device import connect_for, load_on
from boardrun.compiler.signature_file import MAX_DIMENSION, dtype_name
from boardrun.results.result import Result
from boardrun.tensors.arrays import Array, check_size, from_bytes, to_bytes
from boardrun.util.config_files import Section, quote, read_document, read_validated
from boardrun.util.output_files import OutputFiles, check_writable
from boardrun_proto import dtypes
from boardrun_proto.dtypes import TensorType
from boardrun_proto.errors import InputError
from boardrun_proto.signature import Signature, check_callable, check_inputs

_KIND = "launcher config"
_TVM_SPELLINGS = {"int": "int32", "uint": "uint32", "float": "float32", "bfloat": "bfloat16", "uint1": "bool"}
_TVM_LIBRARY_SUFFIXES = (".so", ".tar", ".o", ".a", ".dll", ".dylib")
_TVM_GRAPH_KEYS = {"nodes", "arg_nodes", "heads"}


def _dtype(spelling: str) -> str:
    return dtype_name(_TVM_SPELLINGS.get(spelling.strip().lower(), spelling))


def _model(name: str) -> str:
    if Path(name).suffix.lower() in _TVM_LIBRARY_SUFFIXES:
        raise ValueError(
            f"{quote(name)} is a library for TVM, and boardrun runs IREE; name the model that it was built from "
            "(.onnx, .tflite or .mlir), or a .vmfb"
        )
    return name


class _Tensor(Section):
    file: str = pydantic.Field(min_length=1)
    shape: list[Annotated[int, pydantic.Field(ge=0, le=MAX_DIMENSION)]] = pydantic.Field(max_length=dtypes.MAX_RANK)
    dtype: Annotated[str, pydantic.AfterValidator(_dtype)]


class _Config(Section):
    model: Annotated[str, pydantic.AfterValidator(_model)] = pydantic.Field(alias="model-library", min_length=1)
    signature: str | None = pydantic.Field(None, alias="model-json")
    inputs: list[_Tensor]


def launch(
    in_config: Path,
    out_config: Path,
    address: str | None,
    *,
    verify: bool = True,
    dims: Mapping[str, int] | None = None,
    dynamic: bool = False,
    **connecting: Any,
) -> Result:
    """As in the launcher, paths start at the working folder, and the outputs go there. All are written, or none."""
    config = read_document(in_config, _Config, _KIND)
    for key, name in (("model-library", config.model), ("model-json", config.signature)):
        if name and not os.path.isfile(name):
            raise InputError(
                f"{_KIND} {in_config}: {key}: expected a file, but there is none at {Path(name).absolute()}"
            )
    if config.signature:
        read_validated(config.signature, _refuse_tvm_graph, "model-json", max_bytes=1 << 28)
    types = [_checked_type(f"{_KIND} {in_config}: inputs[{at}]", tensor) for at, tensor in enumerate(config.inputs)]
    for path in (out_config, _output_file(0)):
        check_writable(path)
    for given in filter(None, (in_config, config.model, config.signature, *(each.file for each in config.inputs))):
        if out_config.exists() and out_config.samefile(given):
            raise InputError(f"--out_config would overwrite {given}, which this run reads; name another file")

    def fitting_shapes(signature: Signature, *_: object) -> list[tuple[int, ...]]:
        check_inputs(signature, types)
        return [type_.shape for type_ in types]

    loading: dict[str, Any] = {"signature": config.signature or None}
    loading |= {} if dynamic else {"dims": dims, "calls": {None: fitting_shapes}}
    with connect_for(config.model, address, **loading, **connecting) as device:
        model = load_on(device, config.model, verify=verify, **loading)
        check_callable(model.signature())
        try:
            check_inputs(model.signature(), types)
            check_size("all together", sum(type_.byte_size for type_ in types), device.info.limits["max_tensor_bytes"])
        except InputError as error:
            raise InputError(f"{_KIND} {in_config}: inputs: {error}") from None
        result = model.run(*map(from_bytes, (np.fromfile(each.file, np.uint8) for each in config.inputs), types))
    _write(out_config, result.cycles, result.usecs, result.outputs)
    return result


def _refuse_tvm_graph(content: object) -> None:
    if isinstance(content, dict) and _TVM_GRAPH_KEYS & content.keys():
        raise ValueError(
            "this is a graph for TVM's executor, which IREE does not need; leave model-json out, or name a "
            'signature file: {"functions": {"main": {"inputs": [...], "outputs": [...]}}}'
        )


def _checked_type(place: str, tensor: _Tensor) -> TensorType:
    try:
        type_ = TensorType(tensor.dtype, tuple(tensor.shape))
    except InputError as error:
        raise InputError(f"{place}.shape: {error}") from None
    if not os.path.isfile(tensor.file):
        raise InputError(f"{place}.file: expected a file, but there is none at {Path(tensor.file).absolute()}")
    if (size := os.path.getsize(tensor.file)) != type_.byte_size:
        raise InputError(
            f"{place}.file: expected {type_.byte_size} raw bytes for {type_}, but {tensor.file} has {size}"
        )
    return type_


def _output_file(index: int) -> Path:
    return Path(f"output{index}.dat")


def _write(out_config: Path, pcycles: int | None, usecs: float, outputs: Sequence[Array]) -> None:
    records = []
    with OutputFiles() as files:
        for index, output in enumerate(outputs):
            check_writable(path := _output_file(index))
            if path.resolve() == out_config.resolve():
                raise InputError(f"--out_config {out_config} is the file of output {index}; choose another name")
            with files.open(path) as file:
                file.write(to_bytes(output))
            records.append({"file": path.name, "shape": output.shape, "dtype": output.dtype.name})
        with files.open(out_config) as file:
            report = {"pcycles": pcycles, "usecs": round(usecs), "outputs": records}
            file.write(f"{json.dumps(report, indent=2)}\n".encode())
