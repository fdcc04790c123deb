// Counting with perf_event_open.
#include "linux.h"

enum { READ_TIMES = 3, READ_GROUP = 8, EXCLUDE_KERNEL_AND_HYPERVISOR = 3 << 5, CYCLES = 0, INSTRUCTIONS = 1 };

struct perf_event_attr { uint32_t type, size; u64 config, period, sample_type, read_format, flags, unused[2]; };
struct reading { u64 count, enabled, running, values[2]; };

// Descriptors, or -errno. Instructions are in the group of the cycles, so that one system call reads both.
static long cycles = -1, instructions = -1, events[MOST_EVENTS];
static long counted_core = -1;  // or any, where they share a PMU
static int event_count, leaves_out_kernel = 1;
static struct reading reading;

static long open_counter(word type, u64 config, int is_user_only, long group) {
  static struct perf_event_attr attributes = {.size = sizeof attributes, .read_format = READ_TIMES | READ_GROUP};
  attributes.type = type;
  attributes.config = config;
  attributes.flags = is_user_only ? EXCLUDE_KERNEL_AND_HYPERVISOR : 0;
  return SYSCALL(SYS_PERF_EVENT_OPEN, &attributes, 0, counted_core, group);
}

static void reopen(long core) {
  SYSCALL(SYS_CLOSE, instructions);
  SYSCALL(SYS_CLOSE, cycles);
  counted_core = core;
  cycles = open_counter(0, CYCLES, leaves_out_kernel, -1);
  instructions = cycles < 0 ? cycles : open_counter(0, INSTRUCTIONS, leaves_out_kernel, cycles);
  // A member of a group starts to count when the thread next wakes.
  struct timespec moment = {0, 1000000};
  SYSCALL(SYS_PPOLL, 0, 0, &moment);
}

long move_counters(long core) {
  const long old_core = counted_core, had_cycles = cycles >= 0, had_instructions = instructions >= 0;
  reopen(core);
  if ((cycles >= 0) == had_cycles && (instructions >= 0) == had_instructions) return 0;
  reopen(old_core);  // since the hello would no longer be true
  return -EOPNOTSUPP;
}

void open_counters(struct hello *hello) {
  reopen(-1);
  if (cycles == -EINVAL || cycles == -EOPNOTSUPP) {  // this PMU cannot tell the modes apart
    hello->counting |= COUNTS_KERNEL_TOO;
    leaves_out_kernel = 0;
    reopen(-1);
  }
  if (cycles < 0) hello->counter_error = -cycles;
  if (instructions >= 0) hello->counting |= COUNTS_INSTRUCTIONS;
}

// The clock is read outside the counters.
void read_counts(struct counts *counts, int is_end) {
  if (!is_end) counts->ticks = nanoseconds(CLOCK_MONOTONIC);
  if (cycles >= 0) SYSCALL(SYS_READ, cycles, &reading, sizeof reading);
  counts->cycles = cycles >= 0 ? reading.values[0] : nanoseconds(CLOCK_THREAD_CPUTIME);
  counts->instructions = reading.values[1];
  counts->missed = cycles >= 0 ? reading.enabled - reading.running : 0;
  if (is_end) counts->ticks = nanoseconds(CLOCK_MONOTONIC);
}

long add_event(word type, u64 config, int is_user_only) {
  long event = event_count < MOST_EVENTS ? open_counter(type, config, is_user_only, -1) : -EINVAL;
  if (event >= 0) events[event_count++] = event;
  return event;
}

void forget_events(void) {
  while (event_count) SYSCALL(SYS_CLOSE, events[--event_count]);
}

u64 read_events(u64 *values) {
  u64 missed = 0;
  for (int event = 0; event < event_count; event++) {
    SYSCALL(SYS_READ, events[event], &reading, sizeof reading);
    values[event] = reading.values[0] - values[event];
    missed += reading.enabled - reading.running;
  }
  return missed;
}
