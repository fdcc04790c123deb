"""The fused LSTM, in floats or with LiteRT's integers: 8 bits for weights and outputs, and 16 for the cell."""

import math
from collections.abc import Sequence
from typing import Any

from boardrun.formats.tflite.repairs import fixed_point
from boardrun.formats.tflite.repairs.fixed_point import saturated, scaled, shifted
from boardrun.formats.tflite.repairs.quantization import activated, is_quantized
from boardrun.formats.tflite.repairs.recurrent import in_time_order, operands, over_time
from boardrun.formats.tflite.rewriter import TfliteNode
from boardrun.kernels.mlir import maths
from boardrun.kernels.mlir.kernel import KernelWriter, Tensor
from boardrun.kernels.mlir.numbers import Number, Scalar, where
from boardrun.rewriting.repairs import RefusedError

INPUT, FORGET, CELL, OUTPUT = range(4)  # the gates
# Where the operator has its inputs. The weights, biases and norms of the four gates follow one another.
_WEIGHTS = 1
_RECURRENT = 5
_BIAS = 12
_PROJECTION = 16
_PROJECTION_BIAS = 17
_HIDDEN = 18
_STATE = 19
_NORM = 20
_PEEPHOLES = {INPUT: 9, FORGET: 10, OUTPUT: 11}
_GATE_SCALE = 2**-12


def lstm(node: TfliteNode) -> None:
    if node["kernelType"] or node["diagonalRecurrentTensors"]:
        raise RefusedError("it has kernelType=BASIC or diagonalRecurrentTensors; export it as a plain LSTM")
    is_plain_int8 = node[0].dtype == "int8" and not node[_NORM + FORGET] and len(node.operator.intermediates) == 5
    if is_quantized(node[0]) and not is_plain_int8:
        raise RefusedError("an integer LSTM runs only with int8 inputs and no layer normalization; export it in float")
    kind = _Integers if is_quantized(node[0]) else _Floats
    node.kernel(lambda kernel, *tensors: kind(node, kernel, [*tensors, *[None] * 4]).run(), operands(node))


class _Floats:
    """The order of the work, and its arithmetic in floats."""

    def __init__(self, node: TfliteNode, kernel: KernelWriter, tensors: Sequence[Any]) -> None:
        self.node = node
        self.kernel = kernel
        self.tensors = tensors
        self.gates = [gate for gate in range(4) if tensors[_WEIGHTS + gate]]  # the input gate may be left out

    def run(self) -> Any:
        kernel = self.kernel
        weights = self._stacked(_WEIGHTS)
        recurrent = self._stacked(_RECURRENT)
        x = in_time_order(kernel, self.node, self.tensors[0], self.node[_HIDDEN].shape[0], weights.shape[2])
        shape = [*x.shape[:2], *weights.shape[:2]]
        fed = kernel.total(shape, x.shape[2], lambda t, b, g, u, c: self.product(x[t, b, c], 0, weights[g, u, c]))

        def advance(time: Number, hidden: Any, cell: Any) -> list[Tensor]:
            def opened(gate: int, state: Any) -> Any:
                def element(b: Number, u: Number) -> Number:
                    peephole = self.tensors[_PEEPHOLES[gate]] if gate in _PEEPHOLES else None
                    parts = fed[time, b, place, u], back[b, place, u], self.tensors[_BIAS + gate][u]
                    return self.gate_input(gate, *parts, peephole and (peephole[u], state[b, u]))

                place = self.gates.index(gate)
                return self._normalized(gate, kernel.compute(cell.shape, element))

            back = kernel.total(
                shape[1:], hidden.shape[1], lambda b, g, u, c: self.product(hidden[b, c], _HIDDEN, recurrent[g, u, c])
            )
            first = {gate: opened(gate, cell) for gate in self.gates[:-1]}
            cell = kernel.compute(cell.shape, lambda *at: self.cell(cell[at], {g: x[at] for g, x in first.items()}))
            return [self._projected(kernel.elementwise(self.hidden, opened(OUTPUT, cell), cell)), cell]

        return over_time(kernel, self.node, x.shape[0], advance, [_HIDDEN, _STATE])

    def product(self, x: Number, place: int, weight: Number) -> Number:
        return x * weight

    def gate_input(self, gate: int, fed: Number, back: Number, bias: Number, peephole: Any) -> Number:
        return fed + back + (0 if self.tensors[_NORM + gate] else bias) + (peephole[0] * peephole[1] if peephole else 0)

    def cell(self, earlier: Number, gates: dict[int, Number]) -> Number:
        kept = maths.sigmoid(gates[FORGET])
        taken = maths.sigmoid(gates[INPUT]) if INPUT in gates else 1 - kept
        return _clipped(kept * earlier + taken * self._activated(gates[CELL]), self.node["cellClip"])

    def hidden(self, gate: Number, cell: Number) -> Scalar:
        return maths.sigmoid(gate) * self._activated(cell)

    def output(self, total: Number) -> Number:
        return _clipped(total, self.node["projClip"])

    def _activated(self, x: Number) -> Scalar:
        return activated(x, self.node["fusedActivationFunction"])

    def _stacked(self, first: int) -> Any:
        def element(place: Number, *at: Number) -> Scalar:
            value = matrices[0][at]
            for number, matrix in enumerate(matrices[1:], 1):
                value = where(place.equals(number), matrix[at], value)
            return value

        matrices = [self.tensors[first + gate] for gate in self.gates]
        return self.kernel.compute([len(matrices), *matrices[0].shape], element)

    def _normalized(self, gate: int, x: Any) -> Any:
        if not (norm := self.tensors[_NORM + gate]):
            return x
        batch, units = x.shape
        bias = self.tensors[_BIAS + gate]
        mean = self.kernel.total([batch], units, lambda b, u: x[b, u] / units)
        centred = self.kernel.compute(x.shape, lambda b, u: x[b, u] - mean[b])
        variance = self.kernel.total([batch], units, lambda b, u: centred[b, u] * centred[b, u] / units)
        return self.kernel.compute(
            x.shape, lambda b, u: centred[b, u] / (variance[b] + 1e-8).apply("math.sqrt") * norm[u] + bias[u]
        )

    def _projected(self, x: Any) -> Any:
        if not (weights := self.tensors[_PROJECTION]):
            return x
        shape = [x.shape[0], weights.shape[0]]
        bias = self.tensors[_PROJECTION_BIAS]
        totals = self.kernel.total(shape, x.shape[1], lambda b, u, c: self.product(x[b, c], _PROJECTION, weights[u, c]))
        return self.kernel.compute(shape, lambda b, u: self.output(totals[b, u] + (bias[u] if bias else 0)))


class _Integers(_Floats):
    def __init__(self, node: TfliteNode, kernel: KernelWriter, tensors: Sequence[Any]) -> None:
        super().__init__(node, kernel, tensors)
        self._unprojected = node.operator.intermediates[4]
        self._cell_bits = round(math.log2(node[_STATE].scale))

    def product(self, x: Number, place: int, weight: Number) -> Number:
        source = self._unprojected if place == _PROJECTION else self.node[place]
        return (x.to("int32") - source.zero_point) * weight.to("int32")

    def gate_input(self, gate: int, fed: Number, back: Number, bias: Number, peephole: Any) -> Number:
        node = self.node
        total = saturated(scaled(fed + bias, node[0].scale * node[_WEIGHTS + gate].scale / _GATE_SCALE))
        total = saturated(total + scaled(back, node[_HIDDEN].scale * node[_RECURRENT + gate].scale / _GATE_SCALE))
        if peephole:
            factor = node[_STATE].scale * node[_PEEPHOLES[gate]].scale / _GATE_SCALE
            total = saturated(total + scaled(peephole[0].to("int32") * peephole[1].to("int32"), factor))
        return total

    def cell(self, earlier: Number, gates: dict[int, Number]) -> Number:
        kept = fixed_point.sigmoid(gates[FORGET])
        taken = fixed_point.sigmoid(gates[INPUT]) if INPUT in gates else fixed_point.ONE - kept
        added = shifted(taken * fixed_point.tanh(gates[CELL], 3), 30 + self._cell_bits)
        total = saturated(shifted(kept * earlier.to("int32"), 15) + added)
        return _clipped(total, min(int(self.node["cellClip"] / self.node[_STATE].scale), 32767)).to("int16")

    def hidden(self, gate: Number, cell: Number) -> Scalar:
        product = fixed_point.sigmoid(gate) * fixed_point.tanh(cell.to("int32"), 15 + self._cell_bits)
        steps = scaled(product, 2**-30 / self._unprojected.scale) + self._unprojected.zero_point
        return saturated(steps, "int8").to("int8")

    def output(self, total: Number) -> Number:
        state = self.node[_HIDDEN]
        steps = scaled(total, self.node[_PROJECTION].scale * self._unprojected.scale / state.scale) + state.zero_point
        limit = min(int(self.node["projClip"] / self.node.output.scale), 127)
        return _clipped(saturated(steps, "int8"), limit).to("int8")


def _clipped(x: Number, limit: float) -> Number:
    return x.clamp(-limit, limit) if limit > 0 else x
