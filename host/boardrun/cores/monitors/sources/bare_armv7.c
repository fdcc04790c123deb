// A bare ARMv7-A core, in supervisor mode.
#include "bare.h"

// A trap's cause is the number of its vector.
__asm__(
    ".section .start, \"ax\"\n"
    ".arm\n"
    ".fpu vfpv3\n"
    ".balign 32\n"
    ".globl _start\n"
    "_start: b reset\n"
    "  b undefined\n"
    "  b .\n"
    "  b prefetch_abort\n"
    "  b data_abort\n"
    "reset: ldr sp, =" TEXT(STACK_TOP) "\n"
    "  adr r0, _start\n"
    "  mcr p15, 0, r0, c12, c0, 0\n"  // VBAR
    "  mov r0, #0xF00000\n"
    "  mcr p15, 0, r0, c1, c0, 2\n"  // CPACR: allow the FPU
    "  isb\n"
    "  mov r0, #1 << 30\n"
    "  vmsr fpexc, r0\n"
    "  b boot\n"
    "undefined: mov r0, #1\n"
    "  sub r1, lr, #4\n"
    "  b 1f\n"
    "prefetch_abort: mov r0, #3\n"
    "  sub r1, lr, #4\n"
    "  b 1f\n"
    "data_abort: mov r0, #4\n"
    "  mrc p15, 0, r1, c6, c0, 0\n"  // DFAR
    "1: ldr sp, =" TEXT(STACK_TOP) "\n"
    "  b report_trap\n"
    ".globl semihost\n"
    "semihost: push {lr}\n"
    "  svc 0x123456\n"
    "  pop {pc}\n"
    ".ltorg\n"
    ".text");

#define READ_CP15(name) ({ word value; __asm__ volatile("mrc p15, 0, %0, " name : "=r"(value) :: "memory"); value; })
#define WRITE_CP15(name, value) __asm__ volatile("mcr p15, 0, %0, " name "\n isb" :: "r"((word)(value)) : "memory")
#define SCTLR "c1, c0, 0"
#define TTBR0 "c2, c0, 0"
#define DACR "c3, c0, 0"
#define ICIALLU "c7, c5, 0"
#define PMCR "c9, c12, 0"
#define PMCNTENSET "c9, c12, 1"
#define PMCCNTR "c9, c13, 0"
#define PMXEVTYPER "c9, c13, 1"
#define PMXEVCNTR "c9, c13, 2"
#define CNTFRQ "c14, c0, 0"

enum { NORMAL_MEMORY_SECTION = 0xC0E, INSTRUCTIONS_RETIRED = 8 };

void read_counts(struct counts *counts, int is_end) {
  (void)is_end;
  u64 ticks;
  counts->cycles = READ_CP15(PMCCNTR);
  counts->instructions = READ_CP15(PMXEVCNTR);
  __asm__ volatile("mrrc p15, 1, %Q0, %R0, c14" : "=r"(ticks));  // CNTVCT
  counts->ticks = ticks;
  counts->missed = 0;
}

void sync_code(char *start, word size) {
  (void)start, (void)size;
  __asm__ volatile("dsb" ::: "memory");
  WRITE_CP15(ICIALLU, 0);
}

// Maps RAM alone. Without the MMU, an unaligned access faults, and a stray one may not.
static void map_memory(void) {
  static uint32_t sections[4096] __attribute__((aligned(16384)));
  for (word index = RAM_START >> 20; index < (RAM_START >> 20) + (RAM_BYTES >> 20); index++)
    sections[index] = index << 20 | NORMAL_MEMORY_SECTION;
  WRITE_CP15(TTBR0, sections);
  WRITE_CP15(DACR, 1);
  WRITE_CP15(SCTLR, READ_CP15(SCTLR) | 1);
}

__attribute__((used)) void boot(void) {
  map_memory();
  WRITE_CP15(PMXEVTYPER, INSTRUCTIONS_RETIRED);
  WRITE_CP15(PMCR, 1);
  WRITE_CP15(PMCNTENSET, 1u << 31 | 1);  // the cycle counter and event counter 0
  serve_bare(READ_CP15(CNTFRQ), COUNTS_INSTRUCTIONS | COUNTERS_ARE_32_BITS);
}
