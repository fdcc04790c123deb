// A bare RV32 or RV64 core, in machine mode.
#include "bare.h"

__asm__(
    ".section .start, \"ax\"\n"
    ".globl _start\n"
    "_start: li sp, " TEXT(STACK_TOP) "\n"
    "  la t0, trap_entry\n"
    "  csrw mtvec, t0\n"
    "  j boot\n"
    ".balign 4\n"
    "trap_entry: li sp, " TEXT(STACK_TOP) "\n"
    "  j trap\n"
    // QEMU knows a semihosting call by these three uncompressed instructions, within one page.
    ".balign 16\n"
    ".globl semihost\n"
    "semihost: slli zero, zero, 0x1f\n"
    "  ebreak\n"
    "  srai zero, zero, 7\n"
    "  ret\n"
    ".text");

#define READ_CSR(name) ({ word value; __asm__ volatile("csrr %0, " name : "=r"(value) :: "memory"); value; })
#define WRITE_CSR(name, value) __asm__ volatile("csrw " name ", %0" :: "r"((word)(value)) : "memory")

enum { FPU_AND_VECTORS_ON = 0x6600, ILLEGAL_INSTRUCTION = 2, BREAKPOINT = 3 };
enum { PMP_RWX = 7, PMP_UP_TO = 1 << 3, PMP_POWER_OF_TWO = 3 << 3, PMP_LOCKED = 1 << 7 };

// The low word alone on RV32: reading both would take a varying number of instructions near a carry.
void read_counts(struct counts *counts, int is_end) {
  (void)is_end;
  word detours;  // the instructions that boardrun_agent/engines/offload/qemu7.py added
  __asm__ volatile("mv %0, gp" : "=r"(detours) :: "memory");
  counts->cycles = READ_CSR("mcycle") - detours;
  counts->instructions = READ_CSR("minstret") - detours;
  volatile uint32_t *timer = (void *)0x0200BFF8;  // mtime
  uint32_t high = timer[1], low = timer[0], later = timer[1];
  counts->ticks = (u64)(high + ((later - high) & ~(low >> 31))) << 32 | low;
  counts->missed = 0;
}

void sync_code(char *start, word size) {
  (void)start, (void)size;
  __asm__ volatile("fence.i" ::: "memory");
}

__attribute__((used)) void trap(void) {
  word cause = READ_CSR("mcause");
  report_trap(cause, cause == ILLEGAL_INSTRUCTION || cause == BREAKPOINT ? READ_CSR("mepc") : READ_CSR("mtval"));
}

__attribute__((used)) void boot(void) {
  WRITE_CSR("mstatus", FPU_AND_VECTORS_ON);
  // Allow only the timer's page and RAM. Elsewhere, the machine's devices would answer a stray access.
  WRITE_CSR("pmpaddr0", (0x0200B000 >> 2) | 0x1FF);
  WRITE_CSR("pmpaddr1", RAM_START >> 2);
  WRITE_CSR("pmpaddr2", (RAM_START >> 2) + (RAM_BYTES >> 2));
  WRITE_CSR("pmpaddr3", -1);
  WRITE_CSR("pmpcfg0", (PMP_LOCKED | PMP_POWER_OF_TWO | 1) | (PMP_LOCKED | PMP_UP_TO | PMP_RWX) << 16 |
                           (uint32_t)(PMP_LOCKED | PMP_POWER_OF_TWO) << 24);
  serve_bare(10000000, COUNTS_INSTRUCTIONS | (sizeof(word) == 4 ? COUNTERS_ARE_32_BITS : 0));
}
