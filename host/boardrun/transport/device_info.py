"""What a device is."""

from collections.abc import Mapping
from dataclasses import dataclass

from boardrun.compiler.flags import compile_flags
from boardrun.results.benchmark import counts_exactly
from boardrun_proto import messages as pb


@dataclass(frozen=True)
class DeviceInfo:
    """The facts of a device, and who held it when they were read."""

    arch: str
    cpu: str
    features: tuple[str, ...]
    vector_bits: int
    cores: int
    engine: str
    engine_note: str
    emulated: bool
    versions: Mapping[str, str]
    cycle_source: str
    cycle_scope: str
    cycle_note: str
    compile_flags: tuple[str, ...]
    limits: Mapping[str, int]
    holder: str | None
    held_seconds: float | None
    waiting: int


def has_exact_counts(info: DeviceInfo) -> bool:
    return counts_exactly(info.cycle_source, info.cycle_scope, info.cpu, info.versions)


def decode_info(message: pb.DeviceInfo, engine_note: str) -> DeviceInfo:
    occupancy = message.occupancy
    same = ("arch", "cpu", "vector_bits", "cores", "engine", "emulated", "cycle_source", "cycle_scope", "cycle_note")
    return DeviceInfo(
        **{name: getattr(message, name) for name in same},
        features=tuple(message.features),
        engine_note=engine_note,
        versions=dict(sorted(message.versions.items())),
        compile_flags=compile_flags(
            message.arch,
            message.features,
            message.vector_bits,
            message.engine,
            is_microcontroller=message.is_microcontroller,
        ),
        limits={field.name: getattr(message.limits, field.name) for field in pb.Limits.DESCRIPTOR.fields},
        holder=occupancy.holder or None,
        held_seconds=occupancy.held_seconds if occupancy.holder else None,
        waiting=occupancy.waiting,
    )
