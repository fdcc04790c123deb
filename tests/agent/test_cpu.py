"""Reading /proc/cpuinfo, in the forms that boards' kernels print."""

import pytest

from boardrun_agent.engines.offload.monitor import unwrap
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
    ],
)
def test_riscv_features(isas, identity, features, vector_bits):
    text = "".join(f"processor\t: {core}\nisa\t\t: {isa}\n{identity}\n" for core, isa in enumerate(isas))
    cpu = parse_cpu("riscv64", text, lambda: 32)
    assert (cpu.features, cpu.vector_bits, cpu.cores) == (tuple(features.split()), vector_bits, len(isas))


@pytest.mark.parametrize("true_count", [7, 2**32 - 1, 2**32, 2**32 + 1, 5 * 2**32 - 3])
@pytest.mark.parametrize("clock_error", [-5, 200])
def test_a_wrapped_counter_is_made_whole_by_the_clock(true_count, clock_error):
    assert unwrap(true_count % 2**32, true_count + clock_error) == true_count
