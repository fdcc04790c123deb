"""One verification: all samples through the device and the reference, and then a look at the worst of them."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from boardrun.results.verification import OutputDifference, Verification
from boardrun.tensors.arrays import Array, type_of
from boardrun.tensors.compare import Tolerance
from boardrun.tensors.datasets import Sample
from boardrun.verification.accuracy import Accuracy
from boardrun.verification.drift import wrong_outputs
from boardrun.verification.reference import NoReferenceError, Reference, RunFile
from boardrun.verification.search import Fault, Search
from boardrun.verification.tolerances import DEFAULT, errors, magnitudes, tolerance_for
from boardrun_proto.signature import Signature

_SAMPLES_SEARCHED = 3


@dataclass(frozen=True)
class Subject:
    """The model on the device."""

    signature: Signature
    call: Callable[[Sequence[Array]], list[Array]]
    run: RunFile  # another file, compiled in the same way for the same device
    run_on_local: RunFile | None  # None if the device is `local`


@dataclass(frozen=True)
class Request:
    tolerance: Tolerance = DEFAULT
    is_seeded: bool = False  # then a sample that does not suit the model is passed over
    accuracy: Accuracy | None = None
    on_fault: Callable[[Fault, Verification], None] | None = None
    on_sample: Callable[[Sample, Sequence[Array]], None] | None = None  # with the device's outputs


@dataclass(order=True)
class _Suspect:
    excess: float
    sample: Sample = field(compare=False)
    actual: Sequence[Array] = field(compare=False)
    expected: Sequence[Array] = field(compare=False)


class Totals:
    """The error of one output, over any number of samples."""

    def __init__(self, name: str) -> None:
        self.name, self._largest, self._signal, self._noise = name, 0.0, 0.0, 0.0
        self.is_blank = True

    def add(self, actual: Array, expected: Array) -> None:
        found = errors(actual, expected)
        self.is_blank &= is_blank(expected)
        self._largest = max(self._largest, float(found.max(initial=0)))
        self._signal = math.hypot(self._signal, np.linalg.norm(magnitudes(expected)))
        self._noise = math.hypot(self._noise, np.linalg.norm(found))

    def difference(self) -> OutputDifference:
        ratio = self._signal / self._noise if self._noise else math.inf
        return OutputDifference(self.name, self._largest, 20 * math.log10(ratio) if ratio else -math.inf)


def is_blank(output: Array) -> bool:
    """Empty or all NaN, so that agreeing on it shows nothing."""
    return not (output == output).any()


def verify(subject: Subject, reference: Reference, samples: Iterable[Sample], request: Request) -> Verification:
    totals, worst = [Totals(output.name) for output in subject.signature.outputs], list[_Suspect]()
    roundings, count, obstacle = reference.graph.output_roundings(reference.graph.whole), 0, ""
    for sample in samples:
        try:
            expected = reference.run(reference.graph.whole, sample.inputs)
            if request.is_seeded and any(magnitudes(each).size < each.size for each in expected):
                raise NoReferenceError("its outputs are not finite; give inputs that suit the model")
        except NoReferenceError as error:
            obstacle = obstacle or f"on {sample.name}, {error}"
            if request.is_seeded:
                continue
            break
        if request.accuracy:
            request.accuracy.check_classes(expected[0])
        actual, count, excess = subject.call(sample.inputs), count + 1, 0.0
        if request.on_sample:
            request.on_sample(sample, actual)
        for total, output, wanted, rounding in zip(totals, actual, expected, roundings, strict=True):
            total.add(output, wanted)
            atol, rtol = tolerance_for(wanted, rounding, request.tolerance)
            excess = max(excess, float(errors(output, wanted, atol, rtol).max(initial=0)) / (atol or 1))
        if request.accuracy:
            request.accuracy.add(actual[0], expected[0], sample.label)
        if excess:
            worst = heapq.nlargest(_SAMPLES_SEARCHED, [*worst, _Suspect(excess, sample, actual, expected)])
    found = Verification(True, reference.name, tuple(total.difference() for total in totals if count))
    if worst:
        found = _search(subject, reference, worst, request, found)
    if found.passed and obstacle and not (request.is_seeded and count):
        found = replace(found, passed=None, note=obstacle)
    elif not totals:
        found = replace(found, passed=None, note="the function has no outputs")
    elif found.passed and (blank := [f'"{total.name}"' for total in totals if total.is_blank]):
        note = f"No number was compared in {', '.join(blank)}, which had none or only NaN; give inputs that make some."
        found = replace(found, passed=len(blank) < len(totals) or None, note=f"{found.note} {note}".strip())
    return replace(found, note=" ".join(filter(None, [found.note, reference.caveat])))


def describe_difference(
    reference: Reference, signature: Signature, inputs: Sequence[Array], actual: Sequence[Array]
) -> str:
    """What is wrong with one call's outputs, if anything. It asks nothing more of the device."""
    expected, descriptions = reference.run(reference.graph.whole, inputs), []
    for place in wrong_outputs(reference, reference.graph.whole, inputs, actual, expected)[:3]:
        (total := Totals(signature.outputs[place].name)).add(actual[place], expected[place])
        found = total.difference()
        off = f"is off by up to {found.largest_error:.3g} (signal-to-noise ratio {found.snr_db:.0f} dB)"
        descriptions.append(f'"{found.name}" {_wrong_shape(actual[place], expected[place]) or off}')
    return "; ".join(descriptions)


def _wrong_shape(actual: Array, expected: Array) -> str:
    return "" if actual.shape == expected.shape else f"is {type_of(actual)}, and should be {type_of(expected)}"


def _search(
    subject: Subject, reference: Reference, worst: Sequence[_Suspect], request: Request, found: Verification
) -> Verification:
    graph = reference.graph
    for suspect in worst:
        search = Search(reference, subject.run, suspect.sample.inputs)
        if fault := search.judge(suspect.actual, suspect.expected):
            break
    else:
        if request.tolerance == DEFAULT:
            return replace(found, note="The outputs differ only by rounding that adds up from layer to layer.")
        return replace(
            found, passed=False, note="No layer is wrong: rounding adds up to more than the given tolerance."
        )
    notes = [f"The fault shows on {suspect.sample.name}."]
    for output, actual, expected in zip(subject.signature.outputs, suspect.actual, suspect.expected, strict=True):
        if problem := _wrong_shape(actual, expected):
            notes.append(f'"{output.name}" {problem}.')
    if fault.path == reference.path:
        notes.append("No part of the model shows it alone.")
    else:
        nodes = [graph.nodes[index] for index in fault.part.nodes]
        span = [node.layer for node in nodes if graph.data.intersection(node.outputs)] or [nodes[-1].layer]
        found = replace(
            found, layer=graph.nodes[graph.makers[fault.part.outputs[fault.output]]].layer, span=tuple(span)
        )
    also_on_local = search.shows_on(subject.run_on_local, fault) if subject.run_on_local else True
    found = replace(found, passed=False, also_on_local=also_on_local, note=" ".join(notes))
    if request.on_fault:
        request.on_fault(fault, found)
    return found
