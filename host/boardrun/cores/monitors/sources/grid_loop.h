// The loop over a kernel's workgroups, between two readings of the counters.
//
// Its instructions are part of every count, and users compare counts with those that they saved. So it is in assembly,
// where no change to the C around it can alter its length. The NOPS hold it at the length that those counts include.
//
// A kernel may branch on an undefined register, in the unused lanes of a vector that the core handles one by one. So
// the free registers are cleared, or its count would depend on what the monitor did last.
#include <stddef.h>

struct grid {
  word first, second, point, function;  // function(first, second, point), where point starts with x, y and z
  word columns, rows, layers;           // none is 0
  word result;                          // the first that is not 0, which ends the loop
  struct counts before, after;
};

#define NOPS(count) ".rept " #count "\n nop\n .endr\n"
#define CLEAR(move, registers) ".irp name, " registers "\n " move " \\name, 0\n .endr\n"
#define FIELD(name) [name] "i"(offsetof(struct grid, name))
#define GRID_OPERANDS                                                                                   \
  [grid] "r"(grid), [call] "r"(grid->function), [width] "r"(grid->columns), FIELD(first), FIELD(second), \
  FIELD(point), FIELD(rows), FIELD(layers), FIELD(result), FIELD(before), FIELD(after)

static void run_grid(struct grid *grid) {
  word x, y, z;
#if defined(__riscv)
#if __riscv_xlen == 64
#define LOAD " ld "
#define STORE " sd "
#define NOP_ON_RV32
#else
#define LOAD " lw "
#define STORE " sw "
#define NOP_ON_RV32 NOPS(1)
#endif
  __asm__ volatile(
      CLEAR("li", "t2, t3, t4, t5, t6, s7, s8, s9, s10, s11")
      "addi a0, %[grid], %[before]\n li a1, 0\n jal read_counts\n"
      "li %[z], 0\n" CLEAR("li", "a3, a4, a5, a6, a7, t0, t1")
      "1: li %[y], 0\n" NOPS(2)
      "2: li %[x], 0\n" NOPS(1) NOP_ON_RV32
      "3:" LOAD "a0, %[first](%[grid])\n" LOAD "a1, %[second](%[grid])\n" LOAD "a2, %[point](%[grid])\n"
      "sw %[x], 0(a2)\n sw %[y], 4(a2)\n sw %[z], 8(a2)\n jalr %[call]\n bnez a0, 4f\n"
      "addi %[x], %[x], 1\n bne %[x], %[width], 3b\n"
      "addi %[y], %[y], 1\n" LOAD "a1, %[rows](%[grid])\n bne %[y], a1, 2b\n"
      "addi %[z], %[z], 1\n" LOAD "a1, %[layers](%[grid])\n bne %[z], a1, 1b\n"
      "4:" STORE "a0, %[result](%[grid])\n addi a0, %[grid], %[after]\n li a1, 1\n jal read_counts"
      : [x] "=&r"(x), [y] "=&r"(y), [z] "=&r"(z) : GRID_OPERANDS
      : "ra", "a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7", "t0", "t1", "t2", "t3", "t4", "t5", "t6",
        "s7", "s8", "s9", "s10", "s11", "memory");
#elif defined(__aarch64__)
  __asm__ volatile(
      "add x0, %[grid], %[before]\n mov w1, 0\n bl read_counts\n"
      "mov %[z], 0\n"
      CLEAR("mov", "x3, x4, x5, x6, x7, x8, x9, x10, x11, x12, x13, x14, x15, x16, x17, x18, x25, x26, x27, x28")
      "1: mov %[y], 0\n"
      "2: mov %[x], 0\n"
      "3: ldp x0, x1, [%[grid], %[first]]\n ldr x2, [%[grid], %[point]]\n"
      "stp %w[x], %w[y], [x2]\n str %w[z], [x2, 8]\n blr %[call]\n cbnz x0, 4f\n"
      "add %[x], %[x], 1\n cmp %[x], %[width]\n b.ne 3b\n"
      "add %[y], %[y], 1\n ldr x1, [%[grid], %[rows]]\n cmp %[y], x1\n b.ne 2b\n"
      "add %[z], %[z], 1\n ldr x1, [%[grid], %[layers]]\n cmp %[z], x1\n b.ne 1b\n"
      "4: str x0, [%[grid], %[result]]\n add x0, %[grid], %[after]\n mov w1, 1\n bl read_counts"
      : [x] "=&r"(x), [y] "=&r"(y), [z] "=&r"(z) : GRID_OPERANDS
      : "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16",
        "x17", "x18", "x25", "x26", "x27", "x28", "x30", "cc", "memory");
#else
  __asm__ volatile(
      "add r0, %[grid], %[before]\n mov r1, #0\n bl read_counts\n"
      "mov %[z], #0\n" CLEAR("mov", "r3, r10, r12") NOPS(4)
      "1: mov %[y], #0\n" NOPS(3)
      "2: mov %[x], #0\n" NOPS(3)
      "3: ldr r0, [%[grid], %[first]]\n ldr r1, [%[grid], %[second]]\n ldr r2, [%[grid], %[point]]\n"
      "str %[x], [r2]\n str %[y], [r2, #4]\n str %[z], [r2, #8]\n blx %[call]\n cmp r0, #0\n bne 4f\n"
      "add %[x], %[x], #1\n cmp %[x], %[width]\n bne 3b\n"
      "add %[y], %[y], #1\n ldr r1, [%[grid], %[rows]]\n cmp %[y], r1\n bne 2b\n"
      "add %[z], %[z], #1\n ldr r1, [%[grid], %[layers]]\n cmp %[z], r1\n bne 1b\n"
      "4: str r0, [%[grid], %[result]]\n add r0, %[grid], %[after]\n mov r1, #1\n bl read_counts"
      : [x] "=&r"(x), [y] "=&r"(y), [z] "=&r"(z) : GRID_OPERANDS
      : "r0", "r1", "r2", "r3", "r10", "r12", "lr", "cc", "memory");
#endif
}
