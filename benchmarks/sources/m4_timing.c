// A plugin for QEMU, which prices each executed instruction by the timing table of the Cortex-M4's reference manual.
//
// It assumes memory with no wait states. It knows nothing of unaligned accesses, or of a load whose address comes from
// the load before it. Its one argument is totals=FILE, and it keeps a Totals up to date in that file.
#include <stddef.h>
#include <stdint.h>

// Debian ships no qemu-plugin.h. The C library is the one that QEMU has loaded.
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t id, void *block));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*)(unsigned cpu, void *data), int flags, void *data);
size_t qemu_plugin_tb_n_insns(void *block);
void *qemu_plugin_tb_get_insn(void *block, size_t index);
const uint16_t *qemu_plugin_insn_haddr(void *instruction);
uint64_t qemu_plugin_insn_vaddr(void *instruction);
int open(const char *path, int flags, ...);
void *mmap(void *address, size_t bytes, int protection, int flags, int file, long offset);
void *calloc(size_t count, size_t bytes);

enum { NO_REGISTERS = 0, O_RDWR = 2, PROT_READ_WRITE = 3, MAP_SHARED = 1 };
enum { REFILL_CYCLES = 2 };  // after a taken branch; the manual says 1 to 3

typedef struct {
  uint64_t instructions, cycles;
} Totals;

typedef struct {
  uint64_t start, end;
  Totals cost;
} Block;

// An instruction is matched as 32 bits, with its first halfword on top. A short one has zeros below.
typedef struct {
  uint32_t mask, pattern;
  unsigned cycles;
  enum { FIXED, SINGLE_LOAD, PLUS_LISTED, PLUS_COUNTED } kind;
  uint32_t registers;  // the bits that list the registers which it moves, or that count them
} Timing;

// The first match counts.
static const Timing TIMINGS[] = {
    {0xF8000000, 0x48000000, 2, SINGLE_LOAD},              // LDR from a literal
    {0xFE000000, 0x56000000, 2, SINGLE_LOAD},              // LDRSB with an index register
    {0xF8000000, 0x58000000, 2, SINGLE_LOAD},              // the other loads with one
    {0xE8000000, 0x68000000, 2, SINGLE_LOAD},              // LDR and LDRB with an offset
    {0xE8000000, 0x88000000, 2, SINGLE_LOAD},              // LDRH with an offset, and LDR from the stack
    {0xFE100000, 0xF8100000, 2, SINGLE_LOAD},              // the long forms of all those
    {0xFF200E00, 0xED000A00, 2, FIXED},                    // VLDR, VSTR
    {0xFFE00E00, 0xEC400A00, 2, FIXED},                    // VMOV of two registers
    {0xFE000E00, 0xEC000A00, 1, PLUS_COUNTED, 0xFF},       // VLDM, VSTM, VPUSH, VPOP
    {0xF6000000, 0xB4000000, 1, PLUS_LISTED, 0x01FF0000},  // PUSH, POP
    {0xF0000000, 0xC0000000, 1, PLUS_LISTED, 0x00FF0000},  // LDM, STM
    {0xFE400000, 0xE8000000, 1, PLUS_LISTED, 0xFFFF},      // the long forms of those four
    {0xFE400000, 0xE8400000, 3, FIXED},                    // LDRD, STRD
    {0xFFD00000, 0xFB900000, 7, FIXED},                    // SDIV, UDIV; the manual says 2 to 12
    {0, 0, 1, FIXED},                                      // the rest. A single store goes into the write buffer.
};

int qemu_plugin_version = PLUGIN_VERSION;

static Totals *totals;
static uint64_t next_address;

static void on_execution(unsigned cpu, void *data) {
  const Block *block = data;
  if (block->start != next_address) totals->cycles += REFILL_CYCLES;
  totals->instructions += block->cost.instructions;
  totals->cycles += block->cost.cycles;
  next_address = block->end;
}

static const Timing *timing_of(uint32_t bits) {
  const Timing *timing = TIMINGS;
  while ((bits & timing->mask) != timing->pattern) timing++;
  return timing;
}

static void on_translation(uint64_t id, void *translated) {
  Block *block = calloc(1, sizeof *block);
  block->start = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(translated, 0));
  block->end = block->start;
  block->cost.instructions = qemu_plugin_tb_n_insns(translated);

  int follows_load = 0;
  for (size_t index = 0; index < block->cost.instructions; index++) {
    const uint16_t *halves = qemu_plugin_insn_haddr(qemu_plugin_tb_get_insn(translated, index));
    int is_long = halves[0] >= 0xE800;
    uint32_t bits = (uint32_t)halves[0] << 16 | (is_long ? halves[1] : 0);
    block->end += is_long ? 4 : 2;

    const Timing *timing = timing_of(bits);
    unsigned cycles = timing->cycles;
    if (timing->kind == PLUS_LISTED) cycles += __builtin_popcount(bits & timing->registers);
    if (timing->kind == PLUS_COUNTED) cycles += bits & timing->registers;
    if (timing->kind == SINGLE_LOAD && follows_load) cycles--;  // neighbouring loads overlap
    follows_load = timing->kind == SINGLE_LOAD;
    block->cost.cycles += cycles;
  }
  qemu_plugin_register_vcpu_tb_exec_cb(translated, on_execution, NO_REGISTERS, block);
}

int qemu_plugin_install(uint64_t id, void *info, int argument_count, char **arguments) {
  const char *path = arguments[0] + sizeof "totals=" - 1;
  totals = mmap(NULL, sizeof *totals, PROT_READ_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
  return totals == (void *)-1;
}
