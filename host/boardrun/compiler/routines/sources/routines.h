// Routines that LLVM calls, and that IREE lacks or has wrong. The linker drops those not called.
#pragma once
#include <stdint.h>

#define ROUTINE __attribute__((visibility("hidden")))

// Arm's run-time ABI has its own names, and passes floats in integer registers even on a hard-float system.
#ifdef __arm__
#define HELPER(type, generic, arm) ROUTINE __attribute__((pcs("aapcs"))) type arm
#else
#define HELPER(type, generic, arm) ROUTINE type generic
#endif

// IREE links its own bitcode last, so its `name` would win over ours. Instead that one is made weak, and ours is
// a second symbol, `name` and a NUL: another name to the assembler, but the same one in ELF's string table.
#define REPLACEMENT(type, name)                                                       \
  __asm__(".weak " #name "\n.hidden " #name "\n"                                      \
          ".globl \"" #name "\0\"\n.set \"" #name "\0\", replacement_" #name "\n");   \
  ROUTINE __attribute__((used)) type replacement_##name

static inline uint64_t bits_of(double x) { return (union { double x; uint64_t bits; }){.x = x}.bits; }
static inline double double_of(uint64_t bits) { return (union { uint64_t bits; double x; }){.bits = bits}.x; }
