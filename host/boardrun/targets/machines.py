"""The Linux machines on which each engine can be installed, by what `uname -m` prints."""

from boardrun_proto.architectures import ARCHITECTURES


def _machines_with(libraries: str) -> tuple[str, ...]:
    architectures = [each for each in ARCHITECTURES.values() if each.libraries == libraries]
    return tuple(sorted(machine for each in architectures for machine in each.machines))


def _offload_architectures() -> dict[str, str]:
    names: dict[str, str] = {}
    for name, architecture in ARCHITECTURES.items():
        monitor = architecture.backend.monitor
        if monitor and monitor.runs_on_linux:
            names |= dict.fromkeys(architecture.machines, name)
    return names


WHEEL_MACHINES = _machines_with("wheels")
# There are no wheels for these, so the agent uses the libraries that the owner has installed.
OWN_LIBRARY_MACHINES = _machines_with("own")
# The monitor is static, so the kernel alone decides whether it runs.
OFFLOAD_ARCHITECTURES = _offload_architectures()
