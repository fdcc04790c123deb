"""Top-1 accuracy, from a classifier's first output."""

import numpy as np

from boardrun.tensors.arrays import Array, is_whole, type_of
from boardrun_proto.errors import InputError


class Accuracy:
    """`highest` is the highest label of the data set, and `place` says where it stands."""

    def __init__(self, highest: int, place: str, one_hot_widths: set[int]) -> None:
        self._highest = highest
        self._place = place
        self._widths = one_hot_widths
        self.count = self._device = self._reference = self._agreeing = 0

    def check_classes(self, output: Array) -> None:
        if output.size == 1 and is_whole(output.dtype.name) and output.dtype.itemsize > 2:
            return  # the model ends in an ArgMax
        if output.size < 2 or np.squeeze(output).ndim != 1:
            raise InputError(
                f"--labels: expected a first output with a score for each class, or a class, got {type_of(output)}"
            )
        if self._highest >= output.size:
            raise InputError(
                f"--labels: expected labels from 0 to {output.size - 1}, since the model has {output.size} classes, "
                f"got {self._highest} in {self._place}"
            )
        if others := self._widths - {output.size}:
            raise InputError(f"--labels: expected one-hot rows of the model's {output.size} classes, got {min(others)}")

    def add(self, actual: Array, expected: Array, label: int | None) -> None:
        device, reference = _top(actual), _top(expected)
        self.count += 1
        self._device += device == label
        self._reference += reference == label
        self._agreeing += device == reference

    def shares(self) -> dict[str, float]:
        counts = {"accuracy": self._device, "reference_accuracy": self._reference, "agreement": self._agreeing}
        return {name: count / self.count for name, count in counts.items() if self.count}


def _top(output: Array) -> int:
    if output.size == 1:
        return int(output.item())
    scores = output.astype(np.float64)
    return int(scores.argmax()) if scores.size and not np.isnan(scores).any() else -1
