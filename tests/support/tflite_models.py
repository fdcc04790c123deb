"""Small TFLite models, written with LiteRT's schema module."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def _made(kind, /, **fields):
    made = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        getattr(made, name)  # a misspelt field would be dropped
        setattr(made, name, value)
    return made


class Writer:
    """Adds tensors and operators to the open subgraph, until `end_graph`."""

    def __init__(self):
        self.model = _made("Model", version=3, buffers=[_made("Buffer")], operatorCodes=[], subgraphs=[])
        self.model.signatureDefs = []
        self._tensors, self._operators = [], []

    def tensor(self, name, shape, dtype="float32", scale=None, zero_point=0, *, data=None, axis=0, variable=False):
        """A size of -1 is dynamic. Several scales quantize along `axis`."""
        tensor = _made("Tensor", name=name, shape=[abs(size) for size in shape], isVariable=variable, hasRank=True)
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if -1 in shape:
            tensor.shapeSignature = list(shape)
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = _made(
                "QuantizationParameters", scale=scales, zeroPoint=[zero_point] * len(scales), quantizedDimension=axis
            )
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(_made("Buffer", data=np.frombuffer(np.asarray(data, dtype).tobytes(), np.uint8)))
        return self.add(tensor)

    def add(self, stored):
        """Adds a tensor of the schema, and returns its index."""
        self._tensors.append(stored)
        return len(self._tensors) - 1

    def stored(self, index):
        return self._tensors[index]

    def operator(self, name, inputs, outputs, /, options=None, *, custom=None, **fields):
        code = getattr(schema.BuiltinOperator, name)
        operator = _made("Operator", opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=outputs)
        self.model.operatorCodes.append(
            _made("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=custom)
        )
        self.model.operatorCodes[-1].version = 2 if name == "BROADCAST_TO" else 1  # the first that LiteRT has
        if hasattr(schema.BuiltinOptions2, f"{options}Options"):
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, f"{options}Options")
            operator.builtinOptions2 = _made(f"{options}Options", **fields)
        elif options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = _made(f"{options}Options", **fields)
        self._operators.append(operator)
        self.last = operator

    def end_graph(self, inputs, outputs, signature=None, name="main"):
        """With a `signature`, inputs and outputs are dicts by its names, which it lists sorted, as TensorFlow does."""
        if signature:
            maps = [
                [_made("TensorMap", name=alias, tensorIndex=index) for alias, index in sorted(side.items())]
                for side in (inputs, outputs)
            ]
            entry = _made("SignatureDef", signatureKey=signature, inputs=maps[0], outputs=maps[1])
            entry.subgraphIndex = len(self.model.subgraphs)
            self.model.signatureDefs.append(entry)
            inputs, outputs = list(inputs.values()), list(outputs.values())
        self.model.subgraphs.append(
            _made(
                "SubGraph", name=name, tensors=self._tensors, operators=self._operators, inputs=inputs, outputs=outputs
            )
        )
        self._tensors, self._operators = [], []
        return self

    def pack(self, stored, values, dtype):
        """Gives a tensor a type of 4 or 2 bits, and those values if it is a constant."""
        stored.type = getattr(schema.TensorType, dtype.upper())
        if stored.buffer:
            bytes_ = np.asarray(values, np.int8).view(np.uint8).reshape(-1, 1)
            bits = np.unpackbits(bytes_, axis=1, count=int(dtype[-1]), bitorder="little")
            self.model.buffers[stored.buffer].data = np.packbits(bits, bitorder="little")

    def blocks(self, scales, length):
        """Returns the quantization of a tensor that has a scale for each `length` elements of a row."""
        table = self.tensor("scales", np.shape(scales), "float16", data=scales)
        details = schema.BlockwiseQuantizationT(table, -1, length)
        return _made(
            "QuantizationParameters", detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
        )

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def classifier(dtype="float32"):
    """Convolution, fully connected and softmax over an 8x8x3 image. "uint8" is int8 inside, as TensorFlow makes it."""
    writer, random = Writer(), np.random.default_rng(0)
    is_float = dtype == "float32"

    def activation(name, shape, scale, zero_point, dtype="int8"):
        return writer.tensor(name, shape, *(() if is_float else (dtype, scale, zero_point)))

    def weights(name, shape, scale, dtype="int8"):
        values = random.integers(-127, 128, shape)
        if is_float:
            return writer.tensor(name, shape, data=values * np.mean(scale))
        return writer.tensor(name, shape, dtype, scale, data=values)

    given = image = activation("image", [1, 8, 8, 3], 1 / 128, -3)
    if dtype == "uint8":
        given = activation("pixels", [1, 8, 8, 3], 1 / 128, 125, dtype)
        writer.operator("QUANTIZE", [given], [image])
    scales = np.array([0.002, 0.003, 0.004, 0.005])
    inputs = [image, weights("filter", [4, 3, 3, 3], scales), weights("bias", [4], scales / 128, "int32")]
    features = activation("features", [1, 4, 4, 4], 0.015, -128)
    writer.operator("CONV_2D", inputs, [features], "Conv2D", strideW=2, strideH=2, fusedActivationFunction=1)
    flat = activation("flat", [1, 64], 0.015, -128)
    writer.operator("RESHAPE", [features, writer.tensor("size", [2], "int32", data=[1, 64])], [flat])
    inputs = [flat, weights("dense", [5, 64], 0.002), weights("offset", [5], 0.015 * 0.002, "int32")]
    logits = activation("logits", [1, 5], 0.02, 4)
    writer.operator("FULLY_CONNECTED", inputs, [logits], "FullyConnected")
    returned = scores = activation("scores", [1, 5], 1 / 256, -128)
    writer.operator("SOFTMAX", [logits], [scores], "Softmax", beta=1.0)
    if dtype == "uint8":
        returned = activation("levels", [1, 5], 1 / 256, 0, dtype)
        writer.operator("QUANTIZE", [scores], [returned])
    return writer.end_graph([given], [returned]).content()


def two_signatures():
    """Two inputs and outputs of one type, whose order differs between tensors, subgraph and signature."""
    writer = Writer()
    product, a, difference, b = (writer.tensor(name, [-1, 3]) for name in ("call:1", "in_a:0", "call:0", "in_b:0"))
    writer.operator("SUB", [a, b], [difference], "Sub")
    writer.operator("MUL", [a, b], [product], "Mul")
    writer.end_graph({"b": b, "a": a}, {"product": product, "difference": difference}, "serving_default")
    x, y = writer.tensor("negate_x:0", [2], "int32"), writer.tensor("other:0", [2], "int32")
    writer.operator("NEG", [x], [y], "Neg")
    return writer.end_graph({"x": x}, {"y": y}, "negate", name="second").content()


def _variable(writer):
    """Returns a new handle of the model's one resource variable."""
    handle = writer.tensor("handle", [], "resource")
    writer.operator("VAR_HANDLE", [], [handle], "VarHandle", sharedName="total", container="")
    return handle


def accumulator():
    """Adds its input to a resource variable that starts at [10, 20], and returns the sum."""
    writer = Writer()
    writer.operator("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    handle = _variable(writer)
    step, before, after = (writer.tensor(name, [2]) for name in ("step", "before", "after"))
    writer.operator("READ_VARIABLE", [handle], [before])
    writer.operator("ADD", [before, step], [after], "Add")
    writer.operator("ASSIGN_VARIABLE", [handle, after], [])
    writer.end_graph([step], [after])
    writer.operator("ASSIGN_VARIABLE", [_variable(writer), writer.tensor("first", [2], data=[10, 20])], [])
    return writer.end_graph([], [], name="NoOp").content()


def echo():
    """Adds to its input a product of its last output, which starts as zeros. So its first call shows no weights."""
    writer = Writer()
    writer.operator("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    handle = _variable(writer)
    x, before, product, y = (writer.tensor(name, [1, 4]) for name in ("x", "before", "echo", "y"))
    weights = writer.tensor("weights", [4, 4], data=np.random.default_rng(0).uniform(-0.5, 0.5, (4, 4)))
    writer.operator("READ_VARIABLE", [handle], [before])
    writer.operator("FULLY_CONNECTED", [before, weights, -1], [product], "FullyConnected")
    writer.operator("ADD", [x, product], [y], "Add")
    writer.operator("ASSIGN_VARIABLE", [handle, y], [])
    writer.end_graph([x], [y])
    writer.operator("ASSIGN_VARIABLE", [_variable(writer), writer.tensor("first", [1, 4], data=np.zeros((1, 4)))], [])
    return writer.end_graph([], [], name="NoOp").content()


def one_operator(name, given, returned, options=None, **fields):
    """`given` and `returned` are the arguments of `Writer.tensor`."""
    writer = Writer()
    inputs, output = [writer.tensor(*each) for each in given], writer.tensor(*returned)
    writer.operator(name, inputs, [output], options, **fields)
    return writer.end_graph(inputs, [output]).content()
