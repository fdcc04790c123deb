"""What this machine's CPU is and can execute."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from boardrun_proto.architectures import ARCHITECTURES
from boardrun_proto.errors import ConnectError

# By the "CPU part" of Arm's own cores.
_ARM_CORES = {
    "0xd03": "Cortex-A53", "0xd04": "Cortex-A35", "0xd05": "Cortex-A55", "0xd07": "Cortex-A57",
    "0xd08": "Cortex-A72", "0xd09": "Cortex-A73", "0xd0a": "Cortex-A75", "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse-N1", "0xd0d": "Cortex-A77", "0xd41": "Cortex-A78", "0xd42": "Cortex-A78AE",
}  # fmt: skip
_SVE_BYTES = Path("/proc/sys/abi/sve_default_vector_length")


@dataclass(frozen=True)
class Cpu:
    arch: str
    name: str
    features: tuple[str, ...]
    vector_bits: int
    cores: int


def cpuinfo(key: str) -> list[str]:
    """The value of a key of /proc/cpuinfo for each core."""
    return re.findall(rf"^{key}\s*: *(.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)


def detect_cpu() -> Cpu:
    arch = platform.machine()
    if arch not in ARCHITECTURES:
        raise ConnectError(f"expected one of the architectures {', '.join(ARCHITECTURES)}, got {arch}")
    # A thread may move to any core, so only what they all have counts.
    per_core = [set(line.split()) for line in cpuinfo("(?:flags|Features)")] or [set()]
    common = set.intersection(*per_core)
    features = tuple(sorted(llvm for llvm, linux in ARCHITECTURES[arch].features.items() if linux in common))
    arm_cores = [
        _ARM_CORES[part] if maker == "0x41" and part in _ARM_CORES else f"implementer {maker} part {part}"
        for maker, part in zip(cpuinfo("CPU implementer"), cpuinfo("CPU part"), strict=False)
    ]
    name = " + ".join(dict.fromkeys(arm_cores or cpuinfo("model name"))) or arch
    vector_bits = 8 * int(_SVE_BYTES.read_text()) if "sve" in features else 0
    return Cpu(arch, name, features, vector_bits, len(os.sched_getaffinity(0)))
