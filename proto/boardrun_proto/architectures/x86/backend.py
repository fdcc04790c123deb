"""How the host compiles for x86-64, which is what `local` usually is."""

from boardrun_proto.architectures.backend import Backend
from boardrun_proto.architectures.settings import LlvmSettings, ZigTarget


class X86(Backend):
    triple = "x86_64-linux-gnu"
    triple_pattern = "x86_64"

    def routines(self, llvm: LlvmSettings, *, has_halves: bool) -> ZigTarget | None:
        if has_halves and not llvm.has("f16c"):
            return ZigTarget("x86_64-freestanding-none")
        return None
