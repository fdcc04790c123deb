"""Each guard of the kernels' runner stops a kernel that was written to be bad."""

import numpy as np
import pytest

from kernels.cores import CORES
from kernels.running import Call, KernelFault, run_calls

_INPUT = np.arange(15, dtype=np.int8)
_CONSTANTS = np.array([100], np.int32)
_TENSOR_BYTES = {"input": 15, "constants": 4, "output": 15, "scratch": 8}


def _byte(tensor, index):
    return f"((volatile int8_t *){tensor})[{index}]"


def _assembly(text, *clobbers):
    names = ", ".join(f'"{name}"' for name in clobbers)
    return f'__asm__ volatile("{text}" :: "r"(input) : {names});'


# Each is a statement that follows a sound kernel's, and what must be said of it.
_STRAY_READS = [
    (f"{_byte(tensor, index)};", f"stray read of 1 bytes, at byte {index} of its {tensor}")
    for tensor, size in _TENSOR_BYTES.items()
    for index in (-1, size)
]
_STRAY_WRITES = [
    (f"{_byte(tensor, index)} = 77;", f"byte {index} of its {tensor}")
    for tensor, index in (("output", -1), ("output", 15), ("scratch", 8), ("input", 3), ("constants", 0))
]
_OTHER_FAULTS = [
    ("output[0] = scratch[0];", "its output changed"),
    ("output[0] = (uintptr_t)input;", "its output changed"),
    ("__builtin_trap();", "the core trapped"),
]
_FAULTS = _STRAY_READS + _STRAY_WRITES + _OTHER_FAULTS
_WORD = "*(const volatile int32_t *)input;"
_LOAD_VECTOR = "vsetivli x0, {count}, e{bits}, m1, ta, ma; vle{bits}.v v8, (%0)"
_FAULTS_OF_A_CORE = {
    "cortex-m0": [(_WORD, "unaligned")],
    "cortex-m4": [(_assembly("ldrd r2, r3, [%0]", "r2", "r3"), "unaligned")],
    "cortex-m55": [
        (_assembly("vldrh.s32 q0, [%0]", "q0"), "unaligned read"),
        (_assembly("vldrb.8 q0, [%0]", "q0"), "stray read .* byte 15 of its input"),
    ],
    "rv32imc": [(_WORD, "unaligned read")],
    "rv64-v256": [
        (_assembly(_LOAD_VECTOR.format(count=2, bits=32), "v8", "vl", "vtype"), "unaligned read"),
        (_assembly(_LOAD_VECTOR.format(count=16, bits=8), "v8", "vl", "vtype"), "stray read .* byte 15 of its input"),
    ],
}
_COUNT_DOWN = {
    "cortex-m4": 'int left = 1000; __asm__ volatile("1: subs %0, #1; bne 1b" : "+l"(left) :: "cc");',
    "rv32imc": 'int left = 1000; __asm__ volatile("1: addi %0, %0, -1; bnez %0, 1b" : "+r"(left));',
}


def _source(statements):
    """Returns a kernel that adds its constant to its input, and then runs the statement that a second one picks."""
    cases = "".join(f"case {number}: {{ {statement} }} break;\n" for number, statement in enumerate(statements))
    return f"""
        #include <stdint.h>
        static void kernel(const int8_t *input, const int8_t *which, const int32_t *constants, int8_t *output,
                           int8_t *scratch, int workgroup) {{
            for (int index = 0; index < 15; index++) output[index] = input[index] + constants[0];
            switch (*which) {{ {cases} }}
        }}
    """


def _run(core, statements, chosen, lead_bytes=None, **options):
    """Runs the sound kernel, and then the one with the chosen statement. One program serves all the statements."""
    calls = [
        Call(label, "kernel", (_INPUT, np.array([which], np.int8)), _CONSTANTS, 15, 8, lead_bytes)
        for label, which in (("sound", -1), ("chosen", statements.index(chosen)))
    ]
    return run_calls(CORES[core], _source(statements), ["-O1", "-ffreestanding"], calls, **options)


def _expect(core, faults, fault, **options):
    statement, message = fault
    with pytest.raises(KernelFault, match=f"^chosen, .*{message}"):
        _run(core, [each for each, _ in faults], statement, **options)


@pytest.mark.parametrize("core", ["cortex-m4", "rv64"])
def test_a_bad_kernel_is_named(core):
    for fault in _FAULTS:
        _expect(core, _FAULTS, fault)


def test_guard_bytes_alone_show_a_stray_write():
    for statement, place in _STRAY_WRITES:
        _expect("rv64", _FAULTS, (statement, f"it changed {place}"), is_observed=False)


@pytest.mark.parametrize(("core", "faults"), _FAULTS_OF_A_CORE.items(), ids=list(_FAULTS_OF_A_CORE))
def test_a_forbidden_alignment_or_a_vector_past_the_end_fails(core, faults):
    for fault in faults:
        _expect(core, faults, fault)


def test_a_lead_that_is_too_short_fails():
    """The sound kernel computes in place, so its output may not start even one byte later than its input."""
    with pytest.raises(KernelFault, match=r"^sound, .*needs a lead of 0 bytes, but states -1"):
        _run("rv64", [""], "", lead_bytes=-1)
    with pytest.raises(KernelFault, match=r"^sound, .*output over its input: its output changed"):
        _run("rv64", [""], "", lead_bytes=-1, is_observed=False)


def test_an_allowed_unaligned_access_passes():
    for outcome in _run("cortex-m4", [_WORD], _WORD):
        np.testing.assert_array_equal(outcome.output, _INPUT + 100)


@pytest.mark.parametrize(("core", "loop"), _COUNT_DOWN.items(), ids=list(_COUNT_DOWN))
def test_instructions_are_counted(core, loop):
    sound, looping = _run(core, [loop], loop)
    assert looping.instructions - sound.instructions == pytest.approx(2000, abs=5)
