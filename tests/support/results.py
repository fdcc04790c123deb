"""Results to compare."""

from boardrun.results.benchmark import Benchmark, Conditions, Sample
from boardrun.results.case import Case

_CONDITIONS = {
    "arch": "aarch64",
    "cpu": "cortex-a76",
    "features": ("dotprod", "neon"),
    "vector_bits": 128,
    "engine": "native",
    "emulated": False,
    "versions": {"iree": "3.14.0"},
    "module_sha256": "ab" * 32,
    "compile_flags": ("--one",),
    "inputs": ("float32[4]",),
    "threads": 1,
    "time": "2026-01-01T00:00:00+00:00",
}


def made_case(cycles, name="net.onnx", source="pmu", scope="call", usecs=10.0, **conditions):
    samples = tuple(Sample(count, None, usecs) for count in cycles)
    benchmark = Benchmark("main", samples, source, scope, "", Conditions(**_CONDITIONS | conditions))
    return Case(name, "main", "ssh://pi@rpi5", benchmark)
