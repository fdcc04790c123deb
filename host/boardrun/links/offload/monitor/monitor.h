// The monitor: runs kernels on a core, at the word of a worker at the other end of one byte stream.
// It is freestanding, and knows nothing of IREE but where a workgroup's id stands.
// boardrun_agent/engines/offload/monitor.py is the other side of these structures.
#include <stdint.h>

typedef uintptr_t word;
typedef uint64_t u64;

enum command {
  WRITE,       // `size` bytes follow, for `address`. No reply.
  SYNC_CODE,   // `size` bytes at `address` are code. No reply.
  READ,        // Sends `size` bytes from `address`, then DONE.
  RUN,         // `address` holds a struct run_request.
  FINGERPRINT, // Stores a 64-bit hash of `size` bytes from `address`, at `name`. No reply.
  // Replies DONE with whether their hash differs from the one at `name`, and the hash as the address. If so, as READ.
  READ_IF_CHANGED,
  // Only on Linux. Each takes a zero-terminated name at `name`, and replies DONE with a value or -errno.
  LOAD_FILE,   // Reads up to `size` bytes to `address`, and returns how many.
  SAVE_FILE,   // Writes `size` bytes from `address`.
  CHECKSUM,    // Returns the CRC-32 of `size` bytes at `address`.
  CLOCK,       // Returns the monotonic time in nanoseconds.
  LISTEN,      // Takes the name of an abstract socket, until the monitor exits.
  WATCH,       // Sleeps until that socket closes, or for `size` milliseconds.
  PIN,         // Runs on the cores whose bits are set in `address`. Returns those that it got.
  COUNT,       // Adds the perf event of type `address` / 2 and config `size`. Bit 0 of `address` leaves out the kernel.
  // Neither of these has a reply.
  FORGET_SET_UP,  // Undoes PIN and COUNT.
  SWEEP,          // Pushes everything else out of the caches, with `size` bytes at `address`.
};

// Unlikely values, so that what the host adds when a monitor dies is never taken for a reply.
enum reply_kind { HELLO = 0xB0A2D001, DONE = 0xB0A2D002, TRAP = 0xB0A2D003 };

struct request { u64 command, address, size, name; };

// `missed` is the time for which a counter did not run. Without counters, `cycles` is CPU time in nanoseconds.
struct counts { u64 cycles, instructions, ticks, missed; };
enum { MOST_EVENTS = 4 };

struct reply {
  u64 kind;
  int64_t value;  // DONE: a result. TRAP: the cause, as the platform numbers it.
  u64 address;    // TRAP: the bad address, or that of the bad instruction.
  struct counts counts;
  u64 events[MOST_EVENTS];
};

enum counting { COUNTS_INSTRUCTIONS = 1, COUNTS_KERNEL_TOO = 2, COUNTERS_ARE_32_BITS = 4 };

struct hello {
  u64 kind, word_bytes;
  u64 memory, memory_bytes;  // for the worker to manage
  u64 tick_hertz, counting;
  int64_t counter_error;     // 0, or the errno that refused the cycle counter
};

// Calls function(arguments...) for each point of the grid, with the point at the start of arguments[2].
struct run_request { u64 function, arguments[3], grid[3]; };

// What each platform provides.
long transfer(int is_output, void *data, word size);  // the bytes moved, or at most 0 at the end
__attribute__((noreturn)) void quit(void);
void read_counts(struct counts *counts, int is_end);
// Turns each value into the event's count less that value. Returns the time that the events missed.
u64 read_events(u64 *values);
void sync_code(char *start, word size);
int64_t perform(const struct request *request);  // the commands for Linux alone

// What it calls.
__attribute__((noreturn)) void serve(struct hello *hello);
__attribute__((noreturn)) void report_trap(word cause, word address);
