"""Verifies one source on several devices, with the sizes that its samples share."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boardrun.client.device import Device
from boardrun.client.load_options import split_options
from boardrun.compiler.shapes import InputShapes, PlannedCalls, calls_with, common_shapes
from boardrun.results.verification import Verification
from boardrun.tensors.datasets import DataSet
from boardrun.tensors.dimensions import known_sizes, with_sizes
from boardrun.tensors.reading import read_inputs
from boardrun.tensors.seeded import StoredShapes
from boardrun.verification.reproducer import check_folder
from boardrun.verification.samples import shared_sizes
from boardrun.workflows.concurrently import distinct_addresses, on_each_device
from boardrun.workflows.opening import PerTarget, load_on, opened_device
from boardrun_proto.signature import Signature


@dataclass(frozen=True)
class VerifyJob:
    """The arguments of `Model.verify`, with inputs as the command takes them."""

    function: str | None
    inputs: Sequence[str]
    data: Path | None
    labels: str | None
    cast: bool
    timeout: float | None
    atol: float | None
    rtol: float | None
    reproducer: Path | None


def verify_on_devices(
    model: Path,
    devices: Sequence[str],
    job: VerifyJob,
    *,
    wait: float | None,
    ca: Path | None,
    files_read: Collection[Path],
    **options: Any,
) -> Mapping[str, Verification | Exception]:
    """Returns what each device showed, or why it showed nothing. `options` are the keywords of `Device.load`."""
    if job.reproducer:
        check_folder(job.reproducer, files_read)
    addresses = distinct_addresses(devices)
    compiling, loading = split_options({**options, "verify": False})
    compilations = {address: PerTarget(model, compiling, _planned_calls(job)) for address in addresses}

    def connect(address: str) -> AbstractContextManager[Device]:
        return opened_device(address, compilations[address], wait=wait, ca=ca)

    def verify(address: str, device: Device) -> Verification:
        loaded = load_on(device, compilations[address](device.info), loading)
        max_bytes = device.info.limits["max_tensor_bytes"]
        return loaded.verify(
            *read_inputs(job.inputs, loaded.signature(job.function), max_bytes, cast=job.cast),
            function=job.function,
            dims=compiling.dims,
            data=job.data,
            labels=job.labels,
            cast=job.cast,
            atol=job.atol,
            rtol=job.rtol,
            timeout=job.timeout,
            reproducer=job.reproducer and _folder_of(address, addresses, job.reproducer),
        )

    return on_each_device(addresses, connect, verify)


def _planned_calls(job: VerifyJob) -> PlannedCalls:
    def shared_shapes(signature: Signature, stored: StoredShapes, max_bytes: int) -> InputShapes:
        if job.data:
            return common_shapes(DataSet(job.data, signature, max_bytes, job.labels, cast=job.cast).shapes)
        (seeded,) = with_sizes([signature], shared_sizes(signature, stored))
        return list(map(known_sizes, seeded.inputs))

    return calls_with(job.function, job.inputs, cast=job.cast) if job.inputs else {job.function: shared_shapes}


def _folder_of(address: str, addresses: Sequence[str], reproducer: Path) -> Path:
    """With several devices, each has a folder of its own."""
    if len(addresses) == 1:
        return reproducer
    name = re.sub(r"[^A-Za-z0-9]+", "-", address.partition("?")[0])
    return reproducer / f"{addresses.index(address) + 1}-{name}"
