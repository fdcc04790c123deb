"""Finds the first layer that is itself wrong.

The model is compiled once more, with every tensor as an output, and each layer's result is held against what the
reference makes of that layer's own inputs. That clears a model that only drifts, and points at most faults. It also
changes what is fused, so a suspect counts only if it is wrong as a model of its own, on the reference's inputs. A fault
that hides is bisected.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from boardrun.tensors.arrays import Array
from boardrun.verification.drift import wrong_outputs
from boardrun.verification.graph import Part
from boardrun.verification.reference import NoReferenceError, Reference, RunFile
from boardrun.verification.tolerances import errors, tolerance_for
from boardrun_proto.errors import CrashError, DeadlineError, InputError, ModelError


@dataclass(frozen=True)
class Fault:
    """A model, and an output of it that is wrong."""

    part: Part
    path: Path  # the reference owns it
    inputs: Sequence[Array]
    expected: Sequence[Array]
    output: int
    tolerance: tuple[float, float]  # for that output


class Search:
    """For one sample."""

    def __init__(self, reference: Reference, run: RunFile, inputs: Sequence[Array]) -> None:
        self._reference, self._graph, self._run, self._inputs = reference, reference.graph, run, inputs
        self._values: dict[str, Array] = {}
        with suppress(NoReferenceError):  # then there is a verdict, but no layer
            self._values = reference.trace(inputs)
        self._passed = {name for name in self._values if name in self._graph.varying}
        # The nodes whose results can be seen. Each of the others goes with the nodes that use it.
        self._visible = sorted(
            {self._graph.makers[name] for name in self._passed & self._graph.data - set(self._graph.inputs)}
        )
        self._check = cache(self._check_part)

    def judge(self, actual: Sequence[Array], expected: Sequence[Array]) -> Fault | None:
        """None if the outputs only drift. The fault is the whole model's if no part of it shows one."""
        whole = self._graph.whole
        seen = self._expose() if self._reference.is_quick else None
        if seen is not None:
            suspect = next((index for index in self._visible if self._is_wrong(index, self._values | seen)), None)
            # Small errors in each layer do not excuse a NaN or an infinity at the end.
            pairs = zip(actual, expected, strict=True)
            is_finite = all(np.isfinite(errors(a, e)).all() for a, e in pairs if a.shape == e.shape)
            if suspect is None and is_finite and self._is_same_run(seen, actual):
                return None
            if suspect is not None and (fault := self._shortest_span(suspect)):
                return fault
        if not (wrong := wrong_outputs(self._reference, whole, self._inputs, actual, expected)):
            return None
        place = bisect_left(self._visible, True, key=lambda end: bool(self._check(self._span(0, end))))
        fault = self._shortest_span(self._visible[place]) if place < len(self._visible) else None
        return fault or self._fault(whole, self._reference.path, self._inputs, expected, wrong[0])

    def shows_on(self, run: RunFile, fault: Fault) -> bool | None:
        """Whether another device has the fault. None if it cannot run those layers."""
        try:
            actual = run(
                fault.path, self._reference.function if fault.path == self._reference.path else None, fault.inputs
            )
        except (ModelError, InputError, CrashError, DeadlineError):
            return None
        return fault.output in self._wrong(fault.part, actual, fault.expected)

    def _expose(self) -> dict[str, Array] | None:
        names = tuple(name for index in self._visible for name in self._outputs(index))
        ran = self._run_part(Part(self._graph.part(names, ()).nodes, self._graph.inputs, names)) if names else None
        return dict(zip(names, ran[2], strict=True)) if ran else None

    def _is_wrong(self, index: int, values: Mapping[str, Array]) -> bool:
        part = self._graph.part(self._outputs(index), self._passed)
        inputs, actual = ([values[name] for name in side] for side in (part.inputs, part.outputs))
        try:
            return bool(wrong_outputs(self._reference, part, inputs, actual, self._reference.run(part, inputs)))
        except NoReferenceError:
            return True

    def _is_same_run(self, seen: Mapping[str, Array], actual: Sequence[Array]) -> bool:
        """Whether exposing the tensors left the outputs as they were, so that it hid nothing."""
        roundings, values = self._graph.output_roundings(self._graph.whole), self._values | dict(seen)
        return all(
            name in values and not errors(output, values[name], *tolerance_for(values[name], rounding)).any()
            for name, output, rounding in zip(self._graph.outputs, actual, roundings, strict=True)
        )

    def _shortest_span(self, end: int) -> Fault | None:
        """Of those that end in that node. Most are short, so it looks back twice as far each time."""
        starts = [index + 1 for index in reversed(self._visible) if index < end] + [0]
        low, high = 0, 0
        while not self._check(self._span(starts[high], end)):
            if high == len(starts) - 1:
                return None
            low, high = high + 1, min(2 * high + 1, len(starts) - 1)
        start = starts[bisect_left(starts, True, low, high, key=lambda at: bool(self._check(self._span(at, end))))]
        fault = self._check(self._span(start, end))
        assert fault
        # Other branches of the graph may lie in between, and the constants may have been prepared wrongly.
        alone = self._check(self._graph.part([fault.part.outputs[fault.output]], fault.part.inputs)) or fault
        return self._in_constants(alone.part) or alone

    def _in_constants(self, part: Part) -> Fault | None:
        nodes = (self._graph.nodes[index] for index in part.nodes)
        made = (name for node in nodes if node.inputs for name in node.outputs)
        names = [name for name in made if name in self._values and name not in self._graph.data]
        fault = self._check(self._graph.part(names, part.inputs)) if names else None
        return fault and self._check(self._graph.part([names[fault.output]], part.inputs))

    def _span(self, start: int, end: int) -> Part:
        """The nodes in a range, which return only what later ones use, so that the rest can be fused."""
        graph = self._graph
        later = {name for node in graph.nodes[end + 1 :] for name in node.inputs} | set(graph.outputs)
        made = (name for index in self._visible if start <= index <= end for name in self._outputs(index))
        outputs = [name for name in made if name in later or graph.makers[name] == end]
        return graph.part(outputs, {name for name in self._passed if graph.makers.get(name, -1) < start})

    def _outputs(self, index: int) -> list[str]:
        return [name for name in self._graph.nodes[index].outputs if name in self._values]

    def _check_part(self, part: Part) -> Fault | None:
        if not (ran := self._run_part(part)):
            return None
        (path, inputs, actual), expected = ran, [self._values[name] for name in part.outputs]
        wrong = self._wrong(part, actual, expected)
        return self._fault(part, path, inputs, expected, wrong[0]) if wrong else None

    def _fault(self, part: Part, path: Path, inputs: Sequence[Array], expected: Sequence[Array], output: int) -> Fault:
        tolerance = tolerance_for(expected[output], self._graph.output_roundings(part)[output])
        return Fault(part, path, inputs, expected, output, tolerance)

    def _wrong(self, part: Part, actual: Sequence[Array], expected: Sequence[Array]) -> list[int]:
        inputs = self._inputs if part == self._graph.whole else [self._values[name] for name in part.inputs]
        return wrong_outputs(self._reference, part, inputs, actual, expected)

    def _run_part(self, part: Part) -> tuple[Path, list[Array], list[Array]] | None:
        """IREE refuses some parts of a model that it takes whole. Such a part shows nothing."""
        try:
            path, inputs = self._reference.write(part, self._values)
            return path, inputs, self._run(path, None, inputs)
        except (NoReferenceError, ModelError, InputError, CrashError, DeadlineError):
            return None
