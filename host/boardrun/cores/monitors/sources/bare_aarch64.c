// A bare Armv8-A core, at EL1.
#include "bare.h"

// Every exception is a trap, whose cause is its class.
__asm__(
    ".section .start, \"ax\"\n"
    ".globl _start\n"
    "_start: ldr x0, =" TEXT(STACK_TOP) "\n"
    "  mov sp, x0\n"
    "  adr x0, vectors\n"
    "  msr vbar_el1, x0\n"
    "  b boot\n"
    ".globl semihost\n"
    "semihost: hlt 0xF000\n"
    "  ret\n"
    ".balign 2048\n"
    "vectors: .skip 0x200\n"  // to the entry for a synchronous exception at this level
    "  ldr x0, =" TEXT(STACK_TOP) "\n"
    "  mov sp, x0\n"
    "  b trap\n"
    ".ltorg\n"
    ".text");

#define READ_SYSTEM(name) ({ word value; __asm__ volatile("mrs %0, " name : "=r"(value) :: "memory"); value; })
#define WRITE_SYSTEM(name, value) __asm__ volatile("msr " name ", %0\n isb" :: "r"((word)(value)) : "memory")
#define ZCR_EL1 "s3_0_c1_c2_0"

enum { TABLE = 3, NORMAL_MEMORY_BLOCK = 0x701, WRITE_BACK = 0xFF, FOUR_GIB_BY_TTBR0 = 32 | 1 << 23 };
enum { FPU_AND_SVE_ON = 3 << 20 | 3 << 16, UP_TO_512_BITS = 3 };
enum { COUNT_IN_64_BITS = 1 << 6 | 1, INSTRUCTIONS_RETIRED = 8, DATA_ABORT = 0x25 };

void read_counts(struct counts *counts, int is_end) {
  (void)is_end;
  counts->cycles = READ_SYSTEM("pmccntr_el0");
  counts->instructions = READ_SYSTEM("pmevcntr0_el0");
  counts->ticks = READ_SYSTEM("cntvct_el0");
  counts->missed = 0;
}

void sync_code(char *start, word size) {
  (void)start, (void)size;
  __asm__ volatile("dsb ish\n ic iallu\n dsb ish\n isb" ::: "memory");
}

__attribute__((used)) void trap(void) {
  word cause = READ_SYSTEM("esr_el1") >> 26 & 0x3F;
  report_trap(cause, cause == DATA_ABORT ? READ_SYSTEM("far_el1") : READ_SYSTEM("elr_el1"));
}

// Maps RAM alone, in blocks of 2 MiB. Without the MMU, an unaligned access faults, and a stray one may not.
static void map_memory(void) {
  static u64 gibibytes[512] __attribute__((aligned(4096))), blocks[4 * 512] __attribute__((aligned(4096)));
  for (word index = 0; index < 4; index++) gibibytes[index] = (word)&blocks[512 * index] | TABLE;
  for (word address = RAM_START; address < (word)RAM_START + RAM_BYTES; address += 1 << 21)
    blocks[address >> 21] = address | NORMAL_MEMORY_BLOCK;
  WRITE_SYSTEM("mair_el1", WRITE_BACK);
  WRITE_SYSTEM("tcr_el1", FOUR_GIB_BY_TTBR0);
  WRITE_SYSTEM("ttbr0_el1", gibibytes);
  WRITE_SYSTEM("sctlr_el1", READ_SYSTEM("sctlr_el1") | 1);
}

__attribute__((used)) void boot(void) {
  map_memory();
  WRITE_SYSTEM("cpacr_el1", FPU_AND_SVE_ON);
  if (READ_SYSTEM("id_aa64pfr0_el1") >> 32 & 0xF) WRITE_SYSTEM(ZCR_EL1, UP_TO_512_BITS);  // as Linux sets SVE
  WRITE_SYSTEM("pmevtyper0_el0", INSTRUCTIONS_RETIRED);
  WRITE_SYSTEM("pmcr_el0", COUNT_IN_64_BITS);
  WRITE_SYSTEM("pmcntenset_el0", 1u << 31 | 1);  // the cycle counter and event counter 0, which has 32 bits
  serve_bare(READ_SYSTEM("cntfrq_el0"), COUNTS_INSTRUCTIONS | COUNTERS_ARE_32_BITS);
}
