// A core with no operating system, on QEMU's `virt` machine. RAM_START is defined by the build.
#include "monitor.h"

// The first MiB of RAM is left to QEMU's device tree on Arm. The monitor is linked after it.
#define RAM_BYTES (*(volatile uint32_t *)(RAM_START + 0x1F0000))  // QEMU's loader device writes it
#define STACK_TOP (RAM_START + 0x400000)  // and the start of the worker's memory

#define TEXT_OF(value) #value
#define TEXT(value) TEXT_OF(value)

word semihost(word operation, word *arguments);
__attribute__((noreturn)) void serve_bare(u64 tick_hertz, enum counting counting);
