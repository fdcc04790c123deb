"""The CPU architectures, and the features of each that a module can need and an agent can detect."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from boardrun_proto import cortex_m


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


@dataclass(frozen=True)
class Architecture:
    # The end of IREE's executable format, as in "embedded-elf-arm_64".
    iree_name: str
    # LLVM's name for each feature, and Linux's. Those that a compiler never uses by itself
    # (cryptography, system instructions) are left out, so that they refuse no module.
    features: Mapping[str, str]
    elf_machine: int
    word_bits: int


_X86_64 = _same(
    "ssse3 sse4a popcnt movbe avx avx2 f16c fma fma4 xop tbm bmi2 gfni vpclmulqdq "
    "avx512f avx512cd avx512vl avx512dq avx512bw avx512ifma avx512vbmi"
) | {
    "sse3": "pni",
    "sse4.1": "sse4_1",
    "sse4.2": "sse4_2",
    "bmi": "bmi1",
    "lzcnt": "abm",
    "avxvnni": "avx_vnni",
    **{f"avx512{name}": f"avx512_{name}" for name in ("vpopcntdq", "vnni", "vbmi2", "bitalg", "bf16", "fp16")},
    **{f"amx-{name}": f"amx_{name}" for name in ("tile", "int8", "bf16")},
}
_AARCH64 = _same("i8mm bf16 sve sve2 sve2p1 sme sme2 cssc mops") | {
    "neon": "asimd",
    "fp-armv8": "fp",
    "lse": "atomics",
    "fullfp16": "asimdhp",
    "rdm": "asimdrdm",
    "complxnum": "fcma",
    "rcpc": "lrcpc",
    "dotprod": "asimddp",
    "fp16fml": "asimdfhm",
    "f32mm": "svef32mm",
    "f64mm": "svef64mm",
}

_ARMV7 = {"neon": "neon", "vfp3": "vfpv3", "vfp4": "vfpv4", "d32": "vfpd32", "hwdiv-arm": "idiva", "fp-armv8": "fp"}
_RISCV = _same(
    "m a f d c v zba zbb zbs zbkb zcb zicond zfa zfh zfhmin zfbfmin "
    "zve32x zve32f zve64x zve64f zve64d zvbb zvkb zvfh zvfhmin zvfbfmin zvfbfwma"
)

ARCHITECTURES = {
    "x86_64": Architecture("x86_64", _X86_64, 62, 64),
    "aarch64": Architecture("arm_64", _AARCH64, 183, 64),
    "armv7": Architecture("arm_32", _ARMV7, 40, 32),
    "cortex-m": Architecture("unknown", _same(" ".join(cortex_m.FEATURES)), 40, 32),  # IREE has no name for Thumb
    "riscv64": Architecture("riscv_64", _RISCV, 243, 64),
    "riscv32": Architecture("riscv_32", _RISCV, 243, 32),
}


def has_riscv_vectors(features: Collection[str]) -> bool:
    return any(name == "v" or name.startswith("zve") for name in features)


def riscv_vector_bits(features: Collection[str]) -> int:
    """Returns the length of vectors that these features promise, or 0 if they state none."""
    lengths = [int(match[1]) for name in features if (match := re.fullmatch(r"zvl(\d+)b", name))]
    if "v" in features:
        lengths.append(128)
    return max(lengths, default=0)
