"""The cores on which kernels are tested. Small ones have no operating system, as qemu-user 7.2 starts no Cortex-M."""

from dataclasses import dataclass, replace

from boardrun.cores.qemu.microcontrollers import MACHINES
from boardrun.targets import Target
from boardrun_proto.cortex_m import CORTEX_M

RAM_BYTES = 16 << 20
# Lanes that an instruction leaves undefined become ones, as they may on a real core.
_VECTORS = "vext_spec=v1.0,rvv_ta_all_1s=true,rvv_ma_all_1s=true"
_RV64GC = ("m", "a", "f", "d", "c")
_V = ("v", "zve32x", "zve32f", "zve64x", "zve64f", "zve64d")


@dataclass(frozen=True)
class Core:
    target: Target
    emulator: str | None  # None for this machine itself, where no plugin can watch the accesses
    arguments: tuple[str, ...]
    ram_start: int
    allows_unaligned: bool = False  # in a plain load or store of one register
    has_linux: bool = False


def _cortex_m(name):
    features = tuple(sorted(CORTEX_M[name].features))
    machine = MACHINES[name]
    return Core(
        Target("cortex-m", features, is_microcontroller=True),
        "qemu-system-arm",
        ("-M", machine.name, *machine.arguments),
        machine.ram_end - RAM_BYTES,
        allows_unaligned="thumb2" in features,
    )


def _riscv(target, cpu):
    machine = target.backend.virt_machine
    return Core(target, machine.program, ("-M", "virt", "-cpu", cpu, *machine.options), machine.ram_start)


def _rv64_with_vectors(bits, true_bits=None):
    return _riscv(Target("riscv64", _RV64GC + _V, bits), f"rv64,v=true,vlen={true_bits or bits},{_VECTORS}")


def _with_linux(architecture, features, emulator=None, cpu=None):
    arguments = ("-cpu", cpu) if emulator else ()
    return Core(Target(architecture, features), emulator, arguments, 1 << 28, allows_unaligned=True, has_linux=True)


CORES = {
    "cortex-m0": _cortex_m("cortex-m0"),
    "cortex-m3": _cortex_m("cortex-m3"),
    "cortex-m4": _cortex_m("cortex-m4"),
    "cortex-m55": _cortex_m("cortex-m55"),
    "rv32imc": _riscv(Target("riscv32", ("m", "c"), is_microcontroller=True), "rv32,f=false,d=false"),
    "rv32-zve32f-512": _riscv(
        Target("riscv32", ("m", "f", "zve32x", "zve32f"), 512),
        f"rv32,c=false,d=false,Zve32f=true,vlen=512,elen=32,{_VECTORS}",
    ),
    "rv64": _riscv(Target("riscv64", _RV64GC), "rv64"),
    "rv64-v128": _rv64_with_vectors(128),
    "rv64-v256": _rv64_with_vectors(256),
    "rv64-v1024": _rv64_with_vectors(1024),
    "rv64-v128-on-512": _rv64_with_vectors(128, true_bits=512),  # a target states only the least length
    "cortex-a76": _with_linux("aarch64", ("dotprod",), "qemu-aarch64", "cortex-a76"),
    "cortex-a53": _with_linux("aarch64", (), "qemu-aarch64", "cortex-a53"),
    "cortex-a15": _with_linux("armv7", ("neon", "vfp4"), "qemu-arm", "cortex-a15"),
    "avx2": _with_linux("x86_64", ("avx2",), "qemu-x86_64", "max"),
    # QEMU has none of these.
    "avx-vnni": _with_linux("x86_64", ("avx2", "avxvnni")),
    "avx512-vnni": _with_linux("x86_64", ("avx512bw", "avx512vnni", "avx512vbmi")),
}
BIG_CORES = [name for name, core in CORES.items() if core.has_linux]
# These get the same C as one of the cores above, so one sweep is enough for each.
RELATED_CORES = {
    # The runner has its vector table at address 0, where QEMU's own M33 does not look.
    "cortex-m33": replace(CORES["cortex-m55"], target=_cortex_m("cortex-m33").target),
    "rv32i": _riscv(Target("riscv32", is_microcontroller=True), "rv32,m=false,f=false,d=false"),
    "avx512-vnni without vbmi": _with_linux("x86_64", ("avx512bw", "avx512vl", "avx512dq", "avx512vnni")),
    "avx512 without vnni": _with_linux("x86_64", ("avx2", "avx512bw", "avx512vl", "avx512dq")),
}
