"""The readers of binary formats: round trips hold, and damage gives only our own errors, in bounded memory."""

import io
import json
import struct
from contextlib import suppress

import flatbuffers
import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import save

from boardrun import InputError, ModelError
from boardrun.formats.tflite.file import check_supported, read_tflite
from boardrun.tensors.reading import read_inputs
from boardrun_proto import frames, vmfb, wire
from boardrun_proto import messages as pb
from boardrun_proto.signature import Argument, Signature
from boardrun_proto.vmfb.stamps import SIGNATURE_STAMP
from support import tflite_models
from support.damage import EDITS, JSON, QUICK_AND_LONG, damaged, for_all, in_bounded_memory, with_one_value
from support.modules import SQUARE, compiled
from support.tensors import assert_same

MESSAGES = {
    pb.Request: [pb.Request(operations=[{"run": {"function": "f"}}]), pb.Request(data=b"\x12\x01x" * 50), pb.Request()],
    pb.Response: [pb.Response(results=[{"data_size": 3}]), pb.Response(data=b"abc"), pb.Response(queued={})],
}


@QUICK_AND_LONG
@pytest.mark.parametrize("kind", MESSAGES)
def test_a_damaged_frame_is_read_or_refused_as_protobuf_does(kind, effort):
    fields = [message.SerializeToString() for message in MESSAGES[kind]]
    # An empty field, and lengths in more bytes than they need.
    fields += [b"\x12\x00", b"\x12\x81\x00x", b"\x12\x81\x80\x80\x80\x00x", b"\x12\x81\x80\x80\x80\x80\x00x"]

    @for_all(200 * effort, st.lists(st.sampled_from(fields), max_size=5), st.just([]) | EDITS)
    def _(parts, edits):
        frame = damaged(b"".join(parts), edits)
        try:
            expected = kind.FromString(frame)
        except DecodeError:
            with pytest.raises(DecodeError):
                frames.decode(kind, frame)
        else:
            message, data = frames.decode(kind, frame)
            message.data = bytes(data)
            assert message == expected


def read_as_the_agent_does(content):
    with in_bounded_memory(), suppress(ModelError):
        module = vmfb.read_module(io.BufferedReader(io.BytesIO(content)))
        for function in module.functions.values():
            assert str(function.signature)
            wire.encode_signature(function.signature)
        for start, size in vmfb.read_segments(io.BytesIO(content)):
            assert start + size <= len(content)


@QUICK_AND_LONG
@pytest.mark.parametrize("container", ["zip", "bare"])
def test_a_damaged_module(local_device, container, effort):
    flags = ["--iree-vm-emit-polyglot-zip=false"] * (container == "bare")
    content = compiled(SQUARE, local_device.info, *flags)
    assert content.startswith(b"PK") == (container == "zip")

    # The tables are at the start, and a zip file's directory is at the end.
    @for_all(150 * effort, EDITS, st.booleans())
    def _(edits, is_at_start):
        head, tail = (content[:1500], content[1500:]) if is_at_start else (content[:-300], content[-300:])
        read_as_the_agent_does(damaged(head, edits) + tail if is_at_start else head + damaged(tail, edits))


def table(builder, fields):
    builder.StartObject(max(fields) + 1)
    for slot, offset in fields.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    return builder.EndObject()


def vector(builder, offsets):
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def module_with(key, value, exports=1):
    """A header by FlatBuffers' own writer. Its functions share one definition, which has one attribute."""
    builder = flatbuffers.Builder()
    text = builder.CreateString
    attributes = vector(builder, [table(builder, {0: text(key), 1: text(value)})])
    definitions = vector(builder, [table(builder, {0: text("0r_r"), 1: attributes})])
    names = vector(builder, [table(builder, {0: text(f"f{number}")}) for number in range(exports)])
    builder.FinishSizePrefixed(table(builder, {0: text("module"), 7: names, 8: definitions}), b"IREE")
    return bytes(builder.Output())


@QUICK_AND_LONG
def test_a_stamp_with_any_value(effort):
    argument = {"name": "x", "shape": [4, "n"], "dtype": "int8", "quantization": {"scale": 0.5, "zero_point": 1}}
    stamp = {"inputs": [argument], "outputs": [argument]}
    module = vmfb.read_module(io.BytesIO(module_with(SIGNATURE_STAMP, json.dumps(stamp))))
    assert str(module.functions["f0"].signature) == "f0(x: int8[4, n]) -> (x: int8[4, n])"

    @for_all(150 * effort, st.randoms(use_true_random=True), JSON)
    def _(random, value):
        read_as_the_agent_does(module_with(SIGNATURE_STAMP, json.dumps(with_one_value(stamp, random, value))))


@QUICK_AND_LONG
def test_declarations(effort):
    shapes = st.lists(st.none() | st.integers(0, 2**40), max_size=4).map(tuple)
    elements = st.sampled_from([("f32", "float32"), ("ui8", "uint8"), ("i1", "bool"), ("complex<f32>", "complex64")])

    @for_all(80 * effort, st.text("ab_.:/ ()é", min_size=1, max_size=8), shapes, elements, EDITS)
    def _(name, shape, element, edits):
        sizes = "".join("?x" if size is None else f"{size}x" for size in shape)
        value = f"%{name}: tensor<{sizes}{element[0]}>"
        text = f"sync func @f0({value}) -> ({value})"
        signature = vmfb.read_module(io.BytesIO(module_with("iree.abi.declaration", text))).functions["f0"].signature
        assert signature.inputs == signature.outputs == (Argument(name, shape, element[1]),)
        read_as_the_agent_does(module_with("iree.abi.declaration", damaged(text.encode(), edits)))


@pytest.mark.timeout(20)  # a pattern that backtracks would need days
@pytest.mark.parametrize("piece", ["(%", "(%) -> (%", ") -> (", "tensor<1x"])
def test_a_declaration_that_never_ends(piece):
    read_as_the_agent_does(module_with("iree.abi.declaration", f"sync func @f0{piece * 50_000}!"))


def test_tables_that_share_their_content_cannot_multiply_it():
    with in_bounded_memory(), pytest.raises(ModelError, match="damaged"):
        vmfb.read_module(io.BytesIO(module_with("key", "x" * 100_000, exports=1000)))
    builder = flatbuffers.Builder()
    tensor = table(builder, {3: builder.CreateString("x" * 100_000)})
    subgraph = table(builder, {0: vector(builder, [tensor] * 30)})
    builder.Finish(table(builder, {2: vector(builder, [subgraph] * 30)}), b"TFL3")
    with in_bounded_memory(), pytest.raises(ModelError, match="damaged"):
        read_tflite(bytes(builder.Output()))


def test_a_module_whose_directory_claims_gigabytes(local_device, tmp_path):
    content = bytearray(compiled(SQUARE, local_device.info))
    struct.pack_into("<II", content, content.index(b"PK\1\2") + 20, 2**31, 2**31)
    (tmp_path / "m.vmfb").write_bytes(content)
    with in_bounded_memory(), pytest.raises(ModelError, match="damaged"), (tmp_path / "m.vmfb").open("rb") as file:
        vmfb.read_module(file)


@QUICK_AND_LONG
def test_a_damaged_tflite_file_with_signatures(effort):
    content = tflite_models.two_signatures()

    @for_all(150 * effort, EDITS)
    def _(edits):
        with in_bounded_memory(), suppress(ModelError):
            check_supported(read_tflite(damaged(content, edits)))


def saved(suffix, array):
    if suffix == "safetensors":
        return save({"x": array})
    file = io.BytesIO()
    np.save(file, array) if suffix == "npy" else np.savez_compressed(file, x=array)
    return file.getvalue()


def read_tensor(spec):
    return read_inputs([spec], Signature("f", (Argument("x"),), ()), 1 << 20)


@QUICK_AND_LONG
@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors"])
@pytest.mark.filterwarnings("ignore")  # NumPy's, on the headers that it can still read
def test_tensor_files(tmp_path, suffix, effort):
    path = tmp_path / f"x.{suffix}"
    dtypes = st.sampled_from(["bool", "int8", "uint16", "int64", "float16", "float32"])

    @for_all(120 * effort, arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)), EDITS)
    def _(array, edits):
        path.write_bytes(content := saved(suffix, array))
        assert_same(read_tensor(f"@{path}"), [array])
        path.write_bytes(damaged(content, edits))
        with in_bounded_memory(), suppress(InputError):
            found = read_tensor(f"@{path}")
            if suffix == "npz":  # which has a checksum
                assert_same(found, [array])


@QUICK_AND_LONG
def test_any_tensor_text(effort):
    sizes = st.lists(st.sampled_from(["0x", "1x", "2x", "-1x", "?x", "4294967296x", "9" * 30 + "x"]), max_size=3)
    elements = st.sampled_from(["f32", "f64", "bf16", "i1", "i4", "ui64", "complex<f32>", "f8E8M0FNU", "", "x"])
    words = [
        *"01-+.ej[], =()",
        "0x",
        "p",
        "nan",
        "inf",
        "e999",
        "e-" + "9" * 30,
        "9" * 5000,
        "16777217",
        "\0",
        "\udc80",
    ]

    @for_all(250 * effort, sizes, elements, st.lists(st.sampled_from(words), max_size=5))
    def _(shape, element, values):
        with in_bounded_memory(), suppress(InputError):
            read_tensor(f"{''.join(shape)}{element}={''.join(values)}")
