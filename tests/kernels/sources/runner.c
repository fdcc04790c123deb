// Runs kernels on a bare core, or as a program for Linux if ON_LINUX is defined.
// For each Request in the file "requests", it reads the arena's content from that file,
// calls a kernel, and adds the arena to the file "arenas". programs.py defines the addresses.
#include <stdint.h>

typedef void Kernel(const int8_t *first, const int8_t *second, const int32_t *constants, int8_t *output,
                    int8_t *scratch, int workgroup);
extern Kernel *const kernels[];

typedef struct {
  uint32_t kernel;
  uint32_t arena_bytes;
  uint32_t workgroups, is_backward;
  uint32_t first, second, constants, output, scratch;  // from the arena's start
} Request;

// Semihosting's calls, and its modes for a file.
enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x20 };
enum { FOR_READING = 1, FOR_WRITING = 5 };
enum { NORMAL_END = 0x20026, TRAPPED = 3 };

#if defined(ON_LINUX)
#if defined(__x86_64__)
enum { LINUX_OPENAT = 257, LINUX_READ = 0, LINUX_WRITE = 1, LINUX_EXIT = 60 };
#define CALL_LINUX "mov %r8, %rax\n mov %rcx, %r10\n syscall\n ret"
#define START "mov $stack_end, %esp\n call run_requests"
#elif defined(__aarch64__)
enum { LINUX_OPENAT = 56, LINUX_READ = 63, LINUX_WRITE = 64, LINUX_EXIT = 93 };
#define CALL_LINUX "mov x8, x4\n svc 0\n ret"
#define START "ldr x0, =stack_end\n mov sp, x0\n b run_requests"
#else
enum { LINUX_OPENAT = 322, LINUX_READ = 3, LINUX_WRITE = 4, LINUX_EXIT = 1 };
#define CALL_LINUX "push {r7, lr}\n ldr r7, [sp, #8]\n svc 0\n pop {r7, pc}"
#define START "ldr sp, =stack_end\n b run_requests"
#endif
enum { WORKING_FOLDER = -100 };

__attribute__((naked)) static long ask_linux(long first, long second, long third, long fourth, long call) {
  __asm__(CALL_LINUX);
}

// Answers as semihosting does: a read or a write returns how many bytes it left.
static long ask_host(long call, const volatile long *arguments) {
  long first = arguments[0], second = arguments[1], third = arguments[2];
  if (call == OPEN) return ask_linux(WORKING_FOLDER, first, second == FOR_WRITING, 0, LINUX_OPENAT);
  if (call == EXIT) return ask_linux(second, 0, 0, 0, LINUX_EXIT);
  return third - ask_linux(first, second, third, 0, call == READ ? LINUX_READ : LINUX_WRITE);
}
#elif defined(__riscv)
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
    for (uint32_t turn = 0; turn < request.workgroups; turn++) {
      kernels[request.kernel](arena + request.first, arena + request.second, (int32_t *)(arena + request.constants),
                              arena + request.output, arena + request.scratch,
                              request.is_backward ? request.workgroups - 1 - turn : turn);
    }
    mark();
    call_host(WRITE, arenas, (long)arena, request.arena_bytes);
  }
  call_host(EXIT, NORMAL_END, 0, 0);
}

#if defined(ON_LINUX)
__attribute__((naked, section(".start"))) void _start(void) { __asm__(START); }
#elif defined(__riscv)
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
