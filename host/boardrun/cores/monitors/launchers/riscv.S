// The launcher of an RV32 core. It runs at any multiple of 1,024. ../launcher.py defines the names in capitals.
// The instructions between the two readings of the counters are part of every count, so they must not change.
.option norvc
.option norelax

// Near the counted part, all 64 bits of a counter. One that the core lacks reads as 0.
.macro read_whole low, high, place
1:  li t0, 0
    li t1, 0
    li t2, 0
    csrr t0, \high
    csrr t1, \low
    csrr t2, \high
    bne t0, t2, 1b
    sw t1, \place(s0)
    sw t0, \place + 4(s0)
.endm

trap:
    auipc tp, 0
    // The launcher's own illegal instructions are for registers that this core lacks, and are skipped.
    csrr gp, mepc
    sub gp, gp, tp
    sltiu gp, gp, MAILBOX
    beqz gp, 1f
    csrr gp, mcause
    addi gp, gp, -2
    bnez gp, 1f
    csrr gp, mepc
    addi gp, gp, 4
    csrw mepc, gp
    mret
1:  addi s0, tp, MAILBOX
    csrr t0, mcause
    sw t0, CAUSE(s0)
    csrr t0, mepc
    sw t0, RESULT(s0)
    csrr t0, mtval
    sw t0, ADDRESS(s0)
    li t0, TRAPPED
finish:
    sw t0, STATE(s0)
    j done

.org DONE
done:
    ebreak
    j done

.org LAUNCH
.globl launch
launch:
    auipc s0, 0
    li t0, 0x6600  // interrupts off, floating point and vectors on
    csrw mstatus, t0
    addi t0, s0, -LAUNCH
    addi s0, t0, MAILBOX
    csrrw t1, mtvec, t0
    xor t1, t1, t0
    sltiu t1, t1, 4
    sw t1, WAS_SET_UP(s0)
    csrw mie, zero
    csrw mcountinhibit, zero
    csrw 0x003, zero  // fcsr
    li t0, 0
    csrr t0, misa
    sw t0, MISA(s0)
    li t0, 0
    csrr t0, 0xC22  // vlenb
    sw t0, VECTOR_BYTES(s0)
    fence.i
    lw sp, STACK(s0)
    read_whole mcycle, mcycleh, CYCLES_BEFORE
    read_whole minstret, minstreth, INSTRUCTIONS_BEFORE
    // A kernel may branch on an undefined register, in the unused lanes of a vector.
    .irp name, gp, tp, t0, t1, t2, t3, t4, t5, t6, a0, a3, a4, a5, a6, a7, s3, s4, s5, s6, s7, s8, s9, s10, s11
    li \name, 0
    .endr

    csrr a1, minstret
    csrr a2, mcycle
    sw a1, INSTRUCTIONS_BEFORE + 8(s0)
    sw a2, CYCLES_BEFORE + 8(s0)
    j 5f
2:  li s2, 0
3:  li s1, 0
4:  lw a3, FUNCTION(s0)
    lw a2, POINT(s0)
    lw a0, FIRST(s0)
    lw a1, SECOND(s0)
    sw s1, 0(a2)
    sw s2, 4(a2)
    sw s3, 8(a2)
    jalr a3
    bnez a0, 6f
    lw a1, COLUMNS(s0)
    addi s1, s1, 1
    bne s1, a1, 4b
    lw a1, ROWS(s0)
    addi s2, s2, 1
    bne s2, a1, 3b
    addi s3, s3, 1
5:  lw a1, LAYERS(s0)
    bne s3, a1, 2b
6:  csrr a1, minstret
    csrr a2, mcycle

    sw a0, RESULT(s0)
    sw a1, INSTRUCTIONS_AFTER + 8(s0)
    sw a2, CYCLES_AFTER + 8(s0)
    read_whole mcycle, mcycleh, CYCLES_AFTER
    read_whole minstret, minstreth, INSTRUCTIONS_AFTER
    li t0, RETURNED
    j finish

.org MAILBOX
