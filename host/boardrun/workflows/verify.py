"""What `boardrun verify` does on one device."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from boardrun.client.calls import LoadedModel
from boardrun.client.model import Model, loaded_of
from boardrun.client.verifying import given_sample, verify_model
from boardrun.compiler.shapes import Calls, InputShapes, calls_with, common_shapes
from boardrun.results.verification import Verification, describe_place
from boardrun.tensors.datasets import DataSet, Sample
from boardrun.tensors.dimensions import known_sizes, with_sizes
from boardrun.tensors.reading import read_inputs
from boardrun.tensors.seeded import StoredShapes
from boardrun.tensors.tolerances import Tolerance
from boardrun.util import progress
from boardrun.verification.accuracy import Accuracy
from boardrun.verification.reproducer import write_reproducer
from boardrun.verification.samples import shared_sizes
from boardrun.verification.search import Fault
from boardrun.verification.verifying import Request
from boardrun_proto.signature import Signature


class Job(NamedTuple):
    function: str | None
    inputs: Sequence[str]
    dims: Mapping[str, int] | None
    data: Path | None
    labels: str | None
    cast: bool
    timeout: float | None
    atol: float | None
    rtol: float | None


@dataclass(frozen=True)
class Report:
    found: Verification
    noun: str  # for one of its samples
    shares: dict[str, float] = field(default_factory=dict)  # see Accuracy
    script: Path | None = None  # of the reproducer


def calls_for(job: Job) -> Calls:
    """With the sizes that all its samples share."""

    def find(signature: Signature, stored: StoredShapes, max_bytes: int) -> InputShapes:
        if job.data:
            return common_shapes(DataSet(job.data, signature, max_bytes, job.labels, cast=job.cast).shapes)
        return list(map(known_sizes, with_sizes([signature], shared_sizes(signature, stored))[0].inputs))

    return calls_with(job.function, job.inputs, cast=job.cast) if job.inputs else {job.function: find}


def run_job(model: Model, job: Job, reproducer: Path | None) -> Report:
    loaded, signature, scripts = loaded_of(model), model.signature(job.function), list[Path]()
    most, accuracy = loaded.session.info.limits["max_tensor_bytes"], None
    samples: Iterable[Sample] | None
    if job.data:
        data = DataSet(job.data, signature, most, job.labels, cast=job.cast)
        samples = _with_progress(data)
        noun = "sample"
        accuracy = None if job.labels is None else Accuracy(*data.highest_label, data.one_hot_widths)
    else:
        samples = given_sample(loaded, job.function, read_inputs(job.inputs, signature, most, cast=job.cast), job.dims)
        noun = "given input" if samples else "seeded sample"

    def on_fault(fault: Fault, found: Verification) -> None:
        if reproducer:
            scripts.append(_write(reproducer, loaded, signature.name, fault, found))

    request = Request(Tolerance(job.atol, job.rtol), accuracy=accuracy, on_fault=on_fault)
    found = verify_model(loaded, job.function, samples, request, dims=job.dims, timeout=job.timeout)
    shares = accuracy.shares() if accuracy and accuracy.count == data.count else {}
    return Report(found, noun, shares, *scripts)


def _with_progress(data: DataSet) -> Iterator[Sample]:
    with progress.step(f"verifying {data.count:,} samples", count=data.count) as advance:
        for sample in data:
            yield sample
            advance(1)


def _write(folder: Path, loaded: LoadedModel, function: str, fault: Fault, found: Verification) -> Path:
    assert loaded.source
    info, address = loaded.session.info, loaded.session.address
    # A board's options name this user's keys and tokens, and anyone has `local`.
    device = address.text.partition("?")[0] if address.traits.is_remote else address.text
    is_portable = found.also_on_local and not any(
        "iree-llvmcpu-target-" in flag for flag in loaded.source.compile_flags
    )
    options = ["-d", "local" if is_portable else device, *loaded.source.options()]
    options += [f"--atol={fault.tolerance[0]:.3g}", f"--rtol={fault.tolerance[1]:.3g}"]
    options += [] if found.layer else [f"--function={function}"]
    versions = ", ".join(f"{name} {info.versions[name]}" for name in ("boardrun", "iree") if name in info.versions)
    comments = [
        f"From {loaded.source.path.name}: {describe_place(found) or 'the whole model'}.",
        f"expected.npy is from {found.reference}. The command exits with 1 while the fault is there.",
        f"Seen on {info.arch} ({info.cpu}), with {versions}.",
        f"The device's compile flags: {' '.join(info.compile_flags)}",
    ]
    return write_reproducer(folder, fault, options, loaded.source.compile_flags, comments)
