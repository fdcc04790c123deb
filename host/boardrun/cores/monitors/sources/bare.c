// The stream of a bare core: the emulator's standard input and output, through semihosting.
#include "bare.h"

enum { SYS_OPEN = 0x01, SYS_WRITE = 0x05, SYS_READ = 0x06, SYS_EXIT_EXTENDED = 0x20 };
enum { MODE_READ = 0, MODE_WRITE = 4, APPLICATION_EXIT = 0x20026 };

static word streams[2];

long transfer(int is_output, void *data, word size) {
  if (size > 1 << 20) size = 1 << 20;  // QEMU copies the whole range for each call
  // It returns the bytes that were not moved.
  word left = semihost(is_output ? SYS_WRITE : SYS_READ, (word[]){streams[is_output], (word)data, size});
  return left > size ? -1 : (long)(size - left);
}

void quit(void) {
  for (;;) semihost(SYS_EXIT_EXTENDED, (word[]){APPLICATION_EXIT, 0});
}

u64 read_events(u64 *values) {
  (void)values;
  return 0;
}

int64_t perform(const struct request *request) {
  (void)request;
  return -38;  // ENOSYS
}

void serve_bare(u64 tick_hertz, enum counting counting) {
  static struct hello hello;
  streams[0] = semihost(SYS_OPEN, (word[]){(word) ":tt", MODE_READ, 3});
  streams[1] = semihost(SYS_OPEN, (word[]){(word) ":tt", MODE_WRITE, 3});
  hello.memory = STACK_TOP;
  hello.memory_bytes = RAM_BYTES - (STACK_TOP - RAM_START);
  hello.tick_hertz = tick_hertz;
  hello.counting = counting;
  serve(&hello);
}
