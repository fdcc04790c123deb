"""Turns a device's facts into compile flags, and into the remedy for a module that does not fit."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from boardrun_proto import cortex_m
from boardrun_proto.errors import ConnectError

_COMMON = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-input-demote-f64-to-f32=false",
)
_FILLS_AS_KERNELS = "--iree-stream-emulate-memset"  # or the host would make them, and no count would include them
# A launch then names just the bytes that it uses, not all the weights and activations, so that it can fit by itself.
EXACT_BINDINGS = "--iree-scheduling-optimize-bindings=false"
# The CPU stays generic: a named one brings features that the board's kernel may have turned off.
_TARGETS = {
    "x86_64": {"triple": "x86_64-linux-gnu", "cpu": "generic"},
    "aarch64": {"triple": "aarch64-linux-gnu", "cpu": "generic"},
    "armv7": {"triple": "armv7a-unknown-linux-gnueabihf", "cpu": "generic"},
    "riscv64": {"triple": "riscv64-unknown-elf", "cpu": "generic-rv64"},
    "riscv32": {"triple": "riscv32-unknown-elf", "cpu": "generic-rv32", "abi": "ilp32"},
}
# LLVM turns these on for every ARMv7-A, but they are optional.
_ASSUMED_OF_ARMV7 = ("neon", "d32")


class Target(NamedTuple):
    """The core that some flags compile for."""

    triple: str
    features: frozenset[str]

    @classmethod
    def of(cls, flags: Sequence[str]) -> "Target":
        values = flag_values(flags)
        signs = {each[1:]: each[:1] for each in values.get("iree-llvmcpu-target-cpu-features", "").split(",")}
        return cls(values.get("iree-llvmcpu-target-triple", ""), frozenset(x for x in signs if signs[x] == "+"))

    def has(self, *features: str) -> bool:
        return not self.features.isdisjoint(features)

    @property
    def has_fpu(self) -> bool:
        """Of a RISC-V core, where many extensions imply F."""
        return any(re.fullmatch(r"[fdv]|zve\d+[fd]|zv?f(?!inx).+", name) for name in self.features)

    @property
    def vector_bits(self) -> int:
        """Of a RISC-V core. 0 without vectors."""
        stated = (int(match[1]) for name in self.features if (match := re.fullmatch(r"zvl(\d+)b", name)))
        return max(stated, default=128 * self.has("v"))


def compile_flags(
    arch: str, features: Sequence[str], vector_bits: int, engine: str = "", *, is_microcontroller: bool = False
) -> tuple[str, ...]:
    target = _cortex_m_target(features) if arch == "cortex-m" else _target(arch, features, vector_bits)
    flags = list(_COMMON)
    if engine == "offload":
        flags.append(_FILLS_AS_KERNELS)
    if is_microcontroller:
        flags.append(EXACT_BINDINGS)
    return (*flags, *(f"--iree-llvmcpu-target-{key}={value}" for key, value in target.items() if value))


def _cortex_m_target(features: Sequence[str]) -> dict[str, str]:
    core = cortex_m.with_features(features)
    # LLVM gives a named CPU all its optional units.
    lacks = ["fpregs"] if "vfp4d16sp" not in features else ["fp64"] if "fp64" not in features else []
    switches = [*(f"+{name}" for name in features), *(f"-{name}" for name in lacks)]
    if "thumb2" not in features:
        switches.append("+strict-align")
    abi = "hard" if core.triple.endswith("hf") else "soft"
    return {"triple": core.triple, "cpu": core.llvm_cpu, "cpu-features": ",".join(switches), "float-abi": abi}


def _target(arch: str, features: Sequence[str], vector_bits: int) -> dict[str, str]:
    if arch not in _TARGETS:
        raise ConnectError(f"the device is {arch}, but this boardrun knows only {', '.join(_TARGETS)}; upgrade it")
    if vector_bits and arch.startswith("riscv"):
        features = [*features, f"zvl{vector_bits}b"]
    if arch == "armv7" and "neon" in features and "d32" not in features:
        features = sorted([*features, "d32"])  # NEON has those registers, and LLVM would drop it with them
    switches = [f"+{name}" for name in features]
    if arch == "armv7":
        switches += [f"-{name}" for name in _ASSUMED_OF_ARMV7 if name not in features]
    target = _TARGETS[arch] | {"cpu-features": ",".join(switches)}
    if arch == "riscv64":
        target["abi"] = "lp64d" if "d" in features else "lp64"
    return target


def without_helium_floats(flags: Sequence[str]) -> list[str]:
    """On some of Helium's vectors of f16, LLVM takes all of this machine's memory. A softmax on them loses a NaN."""
    return [flag.replace("+mve.fp", "+mve,-mve.fp,-fullfp16") for flag in flags]


def merge_flags(earlier: Sequence[str], later: Sequence[str]) -> list[str]:
    """A later flag replaces an earlier one of the same name."""
    replaced = set(map(flag_name, later))
    return [*(flag for flag in earlier if flag_name(flag) not in replaced), *later]


def flag_name(flag: str) -> str:
    return flag.partition("=")[0].lstrip("-")


def flag_values(flags: Sequence[str]) -> dict[str, str]:
    """By name. Of two with one name, the later counts."""
    return {flag_name(flag): flag.partition("=")[2] for flag in flags}


def match_runtime(engine: str, compiler: str) -> tuple[str, str]:
    """How to give a device the runtime of a compiler's release: some words, and the command that they lead up to."""
    release, offload = compiler.partition("rc")[0], "use engine=offload in an ssh:// address"
    if engine == "tools":
        words = f"{offload}, or build iree-run-module from IREE {release}; for its source, run"
        return words, f"git clone --branch v{release} https://github.com/iree-org/iree"
    where = "on this host" if engine == "offload" else f"{offload}; or, on the device and with the agent's Python"
    return f"{where}, run", f"pip install iree-base-runtime=={compiler}"


def remedy(flags: Sequence[str], versions: Mapping[str, str]) -> str:
    is_32_bit = any(flag.partition("triple=")[2].startswith(("armv7", "riscv32", "thumb")) for flag in flags)
    caveat = (
        "\nOn this 32-bit core, a model whose kernels call routines needs `boardrun compile`, which links sound ones."
    )
    release = versions.get("iree", "of the device's release")  # iree-run-module does not tell it
    return (
        f"Load the .mlir, .onnx or .tflite file instead, or compile it with IREE {release}:\n"
        f"  iree-compile MODEL.mlir {shlex.join(flags)} -o MODEL.vmfb{caveat if is_32_bit else ''}"
    )
