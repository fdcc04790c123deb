// Runs kernels on a bare core. For each Request in the file "requests", it reads the arena's content from that file,
// calls a kernel, and adds the arena to the file "arenas". programs.py defines the addresses.
#include <stdint.h>

typedef void Kernel(const int8_t *first, const int8_t *second, const int32_t *constants, int8_t *output,
                    int8_t *scratch);
extern Kernel *const kernels[];

typedef struct {
  uint32_t kernel;
  uint32_t arena_bytes;
  uint32_t first, second, constants, output, scratch;  // from the arena's start
} Request;

// Semihosting's calls, and its modes for a file.
enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x20 };
enum { FOR_READING = 1, FOR_WRITING = 5 };
enum { NORMAL_END = 0x20026, TRAPPED = 3 };

#ifdef __riscv
__attribute__((naked, aligned(16))) static long ask_host(long call, const volatile long *arguments) {
  __asm__(".option push\n .option norvc\n slli x0, x0, 0x1f\n ebreak\n srai x0, x0, 7\n .option pop\n ret");
}
#else
__attribute__((naked)) static long ask_host(long call, const volatile long *arguments) { __asm__("bkpt 0xab\n bx lr"); }
#endif

static long call_host(long call, long first, long second, long third) {
  volatile long arguments[3] = {first, second, third};
  long result = ask_host(call, arguments);
  __asm__ volatile("" ::: "memory");
  return result;
}

__attribute__((aligned(4))) void on_trap(void) { call_host(EXIT, NORMAL_END, TRAPPED, 0); }

// observer.c takes what lies between two of these for the kernel.
__attribute__((noinline)) static void mark(void) { *(volatile char *)(uintptr_t)MARK = 0; }

void run_requests(void) {
  int8_t *arena = (int8_t *)(uintptr_t)ARENA;
  long requests = call_host(OPEN, (long)"requests", FOR_READING, 8);
  long arenas = call_host(OPEN, (long)"arenas", FOR_WRITING, 6);
  Request request;
  while (!call_host(READ, requests, (long)&request, sizeof request)) {
    call_host(READ, requests, (long)arena, request.arena_bytes);
    mark();
    kernels[request.kernel](arena + request.first, arena + request.second, (int32_t *)(arena + request.constants),
                            arena + request.output, arena + request.scratch);
    mark();
    call_host(WRITE, arenas, (long)arena, request.arena_bytes);
  }
  call_host(EXIT, NORMAL_END, 0, 0);
}

#ifdef __riscv
// Sets the stack and the handler of traps, and turns on the units for floats and vectors.
__attribute__((naked, section(".start"))) void _start(void) {
  __asm__(
      ".option push\n .option arch, +zicsr\n"
      "lla sp, stack_end\n lla t0, on_trap\n csrw mtvec, t0\n li t0, 0x2200\n csrs mstatus, t0\n"
      ".option pop\n tail run_requests");
}
#else
void _start(void) {
#ifdef __ARM_FP
  *(volatile uint32_t *)0xE000ED88 = 0xF << 20;  // turns on the FPU, and Helium with it
  __asm__ volatile("isb" ::: "memory");
#endif
  void (*volatile next)(void) = run_requests;  // so that none of its instructions comes earlier
  next();
}

extern char stack_end[];
__attribute__((section(".vectors"))) const void *const vectors[] = {stack_end, _start, on_trap, on_trap};
#endif
