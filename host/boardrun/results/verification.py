"""What a comparison with a model's own framework found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from boardrun_proto.errors import Error

if TYPE_CHECKING:
    from boardrun.results.result import Result

_ON_LOCAL = {True: "also on local", False: "not on local", None: "which could not be tried on local"}


class MismatchError(Error):
    """A model gave other outputs on the device than in its own framework. `result` is that call's."""

    __module__ = "boardrun"

    def __init__(self, message: str, result: "Result | None" = None) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True)
class Layer:
    """A layer of the model's source, as Netron shows it."""

    name: str
    operator: str

    def __str__(self) -> str:
        return f"{self.name} ({self.operator})"


@dataclass(frozen=True)
class OutputDifference:
    """Over all samples. A wrong shape, or a NaN in place of a number, is infinitely far off."""

    name: str
    largest_error: float
    snr_db: float


@dataclass(frozen=True)
class Verification:
    """It is true only if the model passed."""

    passed: bool | None
    """None if it could not be verified."""
    reference: str | None
    """Its name and version."""
    outputs: tuple[OutputDifference, ...] = ()
    layer: Layer | None = None
    """The first one that is itself wrong."""
    span: tuple[Layer, ...] = ()
    """The fewest layers that show the fault, which end in `layer`. Some faults need several to be fused."""
    also_on_local: bool | None = None
    """Whether those layers are wrong on `local` too, if that is known."""
    note: str = ""
    """Why it could not be verified, or what else the verdict rests on."""

    def __bool__(self) -> bool:
        return bool(self.passed)


def describe_place(found: Verification) -> str:
    """Where a fault is."""
    if found.layer is None:
        return ""
    where = _ON_LOCAL[found.also_on_local]
    if len(found.span) < 2:
        return f"{found.layer}, {where}"
    return f"{found.layer}, as the last of {len(found.span)} layers that start at {found.span[0]}, {where}"


def describe_failure(found: Verification) -> str:
    worst = min(found.outputs, key=lambda output: output.snr_db)
    summary = f'it differs from {found.reference}: "{worst.name}" is off by up to {worst.largest_error:.3g}'
    place = f"first wrong layer: {describe_place(found)}" if found.layer else ""
    return "\n".join(filter(None, [summary, place, found.note]))
