"""Reading /proc/cpuinfo, in the forms that boards' kernels print."""

import pytest

from boardrun.targets import Target
from boardrun_agent.engines.offload.monitor_client import unwrap
from boardrun_agent.util.cpu import parse_cpu

SIFIVE = "mvendorid\t: 0x489\nmarchid\t\t: 0x8000000000000007\n"
THEAD_C906 = "mvendorid\t: 0x5b7\nmarchid\t\t: 0x0\n"


@pytest.mark.parametrize(
    ("isas", "identity", "features", "vector_bits"),
    [
        (["rv64imafdc_zicntr_zicsr_zba_zbb"], SIFIVE, "a c d f m zba zbb", 0),
        (["rv64imafdcv_zfh"], SIFIVE, "a c d f m v zfh zfhmin zve32f zve32x zve64d zve64f zve64x", 256),
        (["rv64imafdcv", "rv64imac"], SIFIVE, "a c m", 0),
        (["rv64imafdcv"], THEAD_C906, "a c d f m", 0),
        (["rv64imafdcvsu"], "", "a c d f m", 0),
        (["rv64imafdcsvpbmt_zba"], SIFIVE, "a c d f m zba", 0),
        (["rv64imafdczba_zbb "], SIFIVE, "a c d f m zba zbb", 0),
    ],
)
def test_riscv_features(isas, identity, features, vector_bits):
    text = "".join(f"processor\t: {core}\nisa\t\t: {isa}\n{identity}\n" for core, isa in enumerate(isas))
    cpu = parse_cpu("riscv64", text, lambda _: 32)
    assert (cpu.features, cpu.vector_bits, cpu.cores) == (tuple(features.split()), vector_bits, len(isas))


ARMV8 = "d32 fp-armv8 hwdiv-arm neon vfp3 vfp4"
TO_A_32_BIT_PROCESS = "half thumb fastmult vfp edsp neon vfpv3 tls vfpv4 idiva idivt lpae evtstrm"


@pytest.mark.parametrize(
    ("arch", "version", "listed", "features"),
    [
        pytest.param("armv7", 7, "swp half vfp thumbee neon vfpv3 tls ", "d32 neon vfp3", id="BeagleBone on Linux 3.8"),
        pytest.param("armv7", 7, "half vfp neon vfpv3 tls vfpd32 ", "d32 neon vfp3", id="BeagleBone on Linux 4.9"),
        pytest.param("armv7", 7, "half vfp vfpv3 vfpv3d16 tls", "vfp3", id="16 registers"),
        pytest.param("armv7", 7, "half vfp vfpv3 tls", "d32 vfp3", id="an old kernel without NEON"),
        pytest.param("armv7", 7, f"{TO_A_32_BIT_PROCESS} vfpd32", ARMV8.replace("fp-armv8", ""), id="Cortex-A7"),
        pytest.param("armv7", 7, f"{TO_A_32_BIT_PROCESS} vfpd32 crc32", ARMV8, id="Pi 4 on a 32-bit kernel"),
        pytest.param("armv7", 8, f"{TO_A_32_BIT_PROCESS} crc32", ARMV8, id="Pi 4 to a 32-bit process"),
        pytest.param("armv7", 8, "fp asimd evtstrm crc32 cpuid", ARMV8, id="Pi 4 to a 64-bit process"),
        pytest.param("armv7", 8, "fp asimd atomics asimdhp asimddp sve", ARMV8, id="no vectors of 64-bit mode"),
        pytest.param("aarch64", 8, f"{TO_A_32_BIT_PROCESS} crc32", "fp-armv8 neon", id="64-bit code, 32-bit shell"),
        pytest.param("aarch64", 8, "fp asimd asimdhp asimddp", "dotprod fp-armv8 fullfp16 neon", id="Cortex-A76"),
    ],
)
def test_arm_features_and_flags(arch, version, listed, features):
    cpu = parse_cpu(arch, f"processor\t: 0\nFeatures\t: {listed}\nCPU architecture: {version}\n\n" * 4, lambda _: 16)
    assert (cpu.features, cpu.vector_bits) == (tuple(features.split()), 0)
    target = Target(arch, cpu.features, cpu.vector_bits)
    assert set(target.llvm.features) == set(cpu.features)
    assert ("-d32" in " ".join(target.flags)) == (arch == "armv7" and "d32" not in features)


def test_no_flag_cancels_neon():
    assert "--iree-llvmcpu-target-cpu-features=+d32,+neon,+vfp3" in Target("armv7", ("neon", "vfp3")).flags


@pytest.mark.parametrize("true_count", [7, 2**32 - 1, 2**32, 2**32 + 1, 5 * 2**32 - 3])
@pytest.mark.parametrize("clock_error", [-5, 200])
def test_a_wrapped_counter_is_made_whole_by_the_clock(true_count, clock_error):
    assert unwrap(true_count % 2**32, true_count + clock_error) == true_count
