// The part of the monitor that is the same everywhere.
#include "monitor.h"

static struct reply reply;

static void move(int is_output, void *data, word size) {
  for (long moved; size; data = (char *)data + moved, size -= moved)
    if ((moved = transfer(is_output, data, size)) <= 0) quit();
}

static void send_reply(enum reply_kind kind, int64_t value) {
  reply.kind = kind;
  reply.value = value;
  move(1, &reply, sizeof reply);
}

void report_trap(word cause, word address) {
  reply.address = address;
  send_reply(TRAP, cause);
  quit();
}

// Whatever happens between the two readings is counted, so the loop is kept bare.
static word run(const struct run_request *launch) {
  word (*function)(word, word, uint32_t *) = (void *)(word)launch->function;
  const word first = launch->arguments[0], second = launch->arguments[1];
  const uint32_t columns = launch->grid[0], rows = launch->grid[1], layers = launch->grid[2];
  uint32_t *point = (void *)(word)launch->arguments[2];
  struct counts before, after;
  word result = 0;
  for (int event = 0; event < MOST_EVENTS; event++) reply.events[event] = 0;
  const u64 events_missed = read_events(reply.events);
  read_counts(&before, 0);
  for (uint32_t z = 0; z < layers; z++)
    for (uint32_t y = 0; y < rows; y++)
      for (uint32_t x = 0; x < columns; x++) {
        point[0] = x, point[1] = y, point[2] = z;
        if ((result = function(first, second, point))) goto done;
      }
done:
  read_counts(&after, 1);
  reply.counts.missed = after.missed - before.missed + read_events(reply.events) - events_missed;
  reply.counts.cycles = after.cycles - before.cycles;
  reply.counts.instructions = after.instructions - before.instructions;
  reply.counts.ticks = after.ticks - before.ticks;
  return result;
}

// Each step can be undone, so a change to one word always shows.
static u64 fingerprint(const uint8_t *data, word size) {
  const uint8_t *const end = data + size;
  u64 hash = 0x243F6A8885A308D3;
#define MIX(value) (hash = (hash ^ (value)) * 0x9E3779B97F4A7C15, hash ^= hash >> 32)
  for (; data < end && (word)data % 8; data++) MIX(*data);
  for (; end - data >= 8; data += 8) MIX(*(const u64 *)data);
  for (; data < end; data++) MIX(*data);
  return hash;
}

void serve(struct hello *hello) {
  hello->kind = HELLO;
  hello->word_bytes = sizeof(word);
  move(1, hello, sizeof *hello);
  for (struct request request;;) {
    move(0, &request, sizeof request);
    void *address = (void *)(word)request.address;
    u64 *slot = (void *)(word)request.name;
    switch (request.command) {
      case WRITE: move(0, address, request.size); break;
      case SYNC_CODE: sync_code(address, request.size); break;
      case FINGERPRINT: *slot = fingerprint(address, request.size); break;
      case READ_IF_CHANGED:
        reply.address = fingerprint(address, request.size);
        send_reply(DONE, reply.address != *slot);
        if (reply.address == *slot) break;
        // fall through
      case READ: move(1, address, request.size), send_reply(DONE, 0); break;
      case RUN: send_reply(DONE, run(address)); break;
      case FORGET_SET_UP:
      case SWEEP: perform(&request); break;
      default: send_reply(DONE, perform(&request));
    }
  }
}
