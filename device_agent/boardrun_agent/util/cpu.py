"""What this machine's CPU is and can execute."""

import os
import platform
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from boardrun_agent.util.kernel_files import number, read_text
from boardrun_agent.util.machine_code import READ_VECTOR_BYTES, callable_here
from boardrun_proto.architectures import ARCHITECTURES
from boardrun_proto.errors import ConnectError

# By the "CPU part" of Arm's own cores.
_ARM_CORES = {
    "0xc05": "Cortex-A5", "0xc07": "Cortex-A7", "0xc08": "Cortex-A8", "0xc09": "Cortex-A9",
    "0xc0e": "Cortex-A17", "0xc0f": "Cortex-A15",
    "0xd03": "Cortex-A53", "0xd04": "Cortex-A35", "0xd05": "Cortex-A55", "0xd07": "Cortex-A57",
    "0xd08": "Cortex-A72", "0xd09": "Cortex-A73", "0xd0a": "Cortex-A75", "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse-N1", "0xd0d": "Cortex-A77", "0xd41": "Cortex-A78", "0xd42": "Cortex-A78AE",
}  # fmt: skip
# Older kernels list only the largest of each family. An entry stands before those that it implies.
_RISCV_IMPLIED = {
    "v": "zve64d", "zve64d": "zve64f d", "zve64f": "zve64x zve32f", "zve64x": "zve32x", "zve32f": "zve32x f",
    "zvfh": "zvfhmin", "zfh": "zfhmin", "zvbb": "zvkb", "d": "f", "b": "zba zbb zbs",
}  # fmt: skip
# What every Armv8 core with floating point has in 32-bit mode. A 64-bit kernel lists some of it, or none.
_ARMV8_IN_32_BITS = {"vfpv3", "vfpv4", "vfpd32", "idiva"}
_SVE_BYTES = Path("/proc/sys/abi/sve_default_vector_length")


@dataclass(frozen=True)
class Cpu:
    arch: str
    name: str
    features: tuple[str, ...]
    vector_bits: int
    cores: int


def cpuinfo(key: str, text: str | None = None) -> list[str]:
    """The value of a key of /proc/cpuinfo for each core."""
    text = Path("/proc/cpuinfo").read_text() if text is None else text
    return re.findall(rf"^{key}\s*: *(.*)$", text, re.MULTILINE)


def detect_cpu() -> Cpu:
    def vector_bytes() -> int:
        if arch == "aarch64":
            return int(_SVE_BYTES.read_text())
        with callable_here(READ_VECTOR_BYTES) as read:
            return read()

    arch = {"armv7l": "armv7", "armv8l": "armv7"}.get(platform.machine(), platform.machine())
    if arch == "aarch64" and sys.maxsize < 2**32:  # Raspberry Pi OS runs 32-bit programs on a 64-bit kernel
        arch = "armv7"
    if arch not in ARCHITECTURES:
        raise ConnectError(f"expected one of the architectures {', '.join(ARCHITECTURES)}, got {arch}")
    return replace(parse_cpu(arch, Path("/proc/cpuinfo").read_text(), vector_bytes), cores=len(os.sched_getaffinity(0)))


def parse_cpu(arch: str, text: str, vector_bytes: Callable[[], int]) -> Cpu:
    """From the text of /proc/cpuinfo. `vector_bytes` is called only for a CPU with scalable vectors."""
    # A thread may move to any core, so only what they all have counts.
    per_core = [set(line.split()) for line in cpuinfo("(?:flags|Features)", text)]
    if arch in ("armv7", "aarch64"):
        is_armv8 = any(version.strip() in ("8", "AArch64") for version in cpuinfo("CPU architecture", text))
        per_core = [_arm_capabilities(listed, is_armv8) for listed in per_core]
    per_core += [_riscv_extensions(isa, text) for isa in cpuinfo("isa", text)]
    common = set.intersection(*per_core or [set()])
    features = tuple(sorted(llvm for llvm, linux in ARCHITECTURES[arch].features.items() if linux in common))
    arm_cores = [
        _ARM_CORES[part] if maker == "0x41" and part in _ARM_CORES else f"implementer {maker} part {part}"
        for maker, part in zip(cpuinfo("CPU implementer", text), cpuinfo("CPU part", text), strict=False)
    ]
    name = " + ".join(dict.fromkeys(arm_cores or cpuinfo("(?:model name|uarch)", text))) or arch
    vector_bits = 8 * vector_bytes() if {"sve", "zve32x"}.intersection(features) else 0
    return Cpu(arch, name, features, vector_bits, len(cpuinfo("processor", text)))


def _arm_capabilities(listed: set[str], is_armv8: bool) -> set[str]:
    """Under the names of both 32-bit and 64-bit Linux: a 64-bit kernel shows either list, depending on who asks."""
    found = set(listed)
    # Old and 64-bit kernels never list vfpd32. NEON needs those registers, and a core without them says so.
    if "neon" in listed or ("vfpv3" in listed and "vfpv3d16" not in listed):
        found.add("vfpd32")
    if "fp" in listed or ("vfp" in listed and (is_armv8 or "crc32" in listed)):
        found |= _ARMV8_IN_32_BITS | {"fp"}
        if listed & {"asimd", "neon"}:
            found |= {"asimd", "neon"}
    return found


def _riscv_extensions(isa: str, text: str) -> set[str]:
    first, *names = isa.strip().lower()[len("rv64") :].split("_")
    letters, *unparted = re.split(r"(?=[sxz])", first, maxsplit=1)  # the first long name needs no underscore
    found = {*letters.replace("g", "imafd"), *unparted, *names}
    for name, implied in _RISCV_IMPLIED.items():
        if name in found:
            found.update(implied.split())
    # T-Head's first cores have an incompatible draft of the vectors, which their makers' kernels also call "v".
    makers, designs = cpuinfo("mvendorid", text), cpuinfo("marchid", text)
    if not makers or ("0x5b7" in makers and "0x0" in designs) or "v0p7" in isa:
        return {name for name in found if not name.startswith(("v", "zv"))}
    return found


def clock_hertz() -> float | None:
    """The highest rate of the cores that this process may use: a busy core runs near it."""
    files = (f"/sys/devices/system/cpu/cpu{n}/cpufreq/scaling_max_freq" for n in os.sched_getaffinity(0))
    limits = [1e3 * (number(read_text(file)) or 0) for file in files]
    rates = limits if all(map(is_clock_rate, limits)) else [1e6 * (number(rate) or 0) for rate in cpuinfo("cpu MHz")]
    return max(filter(is_clock_rate, rates), default=None)


def is_clock_rate(hertz: float) -> bool:
    """A driver that fails may say 0, or the largest number that it has."""
    return 1e6 <= hertz <= 2e10
