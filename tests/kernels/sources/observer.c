// A plugin for QEMU, which counts a kernel's instructions and checks each of its accesses to memory.
//
// Guard bytes cannot show a stray read, and QEMU itself lets any alignment pass on RISC-V and in Helium's vectors.
// A sanitizer would not see into inline assembly, and would change the code under test.
// It also finds the least lead that a call needs: how far its writes had got past an input byte that it then read.
// It reads a Rules for each call from the file "rules", and prints what it finds.
#include <stddef.h>
#include <stdint.h>

// Debian ships no qemu-plugin.h. The C library is the one that QEMU has loaded.
typedef void OnAccess(unsigned cpu, uint32_t access, uint64_t address, void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t id, void *block));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*)(unsigned cpu, void *data), int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(void *instruction, OnAccess *, int flags, int directions, void *data);
size_t qemu_plugin_tb_n_insns(void *block);
void *qemu_plugin_tb_get_insn(void *block, size_t index);
const uint16_t *qemu_plugin_insn_haddr(void *instruction);
unsigned qemu_plugin_mem_size_shift(uint32_t access);
_Bool qemu_plugin_mem_is_store(uint32_t access);
int open(const char *path, int flags, ...);
long read(int file, void *buffer, size_t bytes);
int dprintf(int file, const char *format, ...);
void _exit(int status);

enum { NO_REGISTERS = 0, READS_AND_WRITES = 3, REGIONS = 7, STRAYED = 4 };
enum { INPUT = 0, SECOND_INPUT = 1, OUTPUT = 3 };  // among the regions
enum { NO_LEAD_NEEDED = INT32_MIN };

typedef struct {
  uint64_t start, end, is_writable;
} Region;

typedef struct {
  uint64_t mark;
  uint64_t allows_unaligned;
  uint64_t is_thumb;
  Region regions[REGIONS];
} Rules;

int qemu_plugin_version = PLUGIN_VERSION;

static int rules_file;
static Rules rules;
static int is_in_kernel;
static unsigned long long instructions;
static long long written;  // the end of the furthest write, from the output's start
static long long needed_lead;

static void count(unsigned cpu, void *length) { instructions += (uintptr_t)length; }

static void on_mark(void) {
  if (is_in_kernel) {
    dprintf(1, "instructions %llu lead %lld\n", instructions, needed_lead);
    read(rules_file, &rules, sizeof rules);
  }
  is_in_kernel = !is_in_kernel;
  instructions = 0;
  written = 0;
  needed_lead = NO_LEAD_NEEDED;
}

static int holds(const Region *region, uint64_t address, unsigned bytes) {
  return region->start <= address && address + bytes <= region->end;
}

static void follow_lead(uint64_t address, unsigned bytes, int is_store) {
  const Region *output = &rules.regions[OUTPUT];
  if (is_store && holds(output, address, bytes)) {
    long long end = address + bytes - output->start;
    if (end > written) written = end;
  }
  if (is_store || !written) return;
  for (const Region *input = &rules.regions[INPUT]; input <= &rules.regions[SECOND_INPUT]; input++) {
    long long lead = written - (long long)(address - input->start);
    if (holds(input, address, bytes) && lead > needed_lead) needed_lead = lead;
  }
}

static int is_inside(uint64_t address, unsigned bytes, int is_store) {
  for (const Region *region = rules.regions; region < rules.regions + REGIONS; region++) {
    if (holds(region, address, bytes) && (region->is_writable || !is_store)) return 1;
  }
  return 0;
}

static void on_access(unsigned cpu, uint32_t access, uint64_t address, void *is_always_aligned) {
  if (address == rules.mark) return on_mark();
  if (!is_in_kernel) return;

  unsigned bytes = 1u << qemu_plugin_mem_size_shift(access);
  unsigned alignment = bytes;
  if (rules.allows_unaligned) alignment = !is_always_aligned ? 1 : bytes < 4 ? bytes : 4;
  int is_store = qemu_plugin_mem_is_store(access);
  int is_aligned = address % alignment == 0;
  if (is_aligned && is_inside(address, bytes, is_store)) return follow_lead(address, bytes, is_store);
  dprintf(1, "%s %s %u %llu\n", is_aligned ? "stray" : "unaligned", is_store ? "write" : "read", bytes,
          (unsigned long long)address);
  _exit(STRAYED);
}

// Returns whether a Thumb instruction moves several registers, or belongs to the FPU or to Helium.
static uintptr_t is_always_aligned(const uint16_t *halves) {
  // QEMU moves whole words for VLD2, VLD4, VST2 and VST4, whatever their elements are.
  int interleaves = (halves[0] & 0xFF80) == 0xFC80 && (halves[1] & 0x1E00) == 0x1E00;
  int moves_several = (halves[0] & 0xFE00) == 0xE800 || (halves[0] & 0xF000) == 0xC000;
  return moves_several || ((halves[0] & 0xEE00) == 0xEC00 && !interleaves);
}

static void on_translation(uint64_t id, void *block) {
  size_t length = qemu_plugin_tb_n_insns(block);
  qemu_plugin_register_vcpu_tb_exec_cb(block, count, NO_REGISTERS, (void *)length);
  for (size_t index = 0; index < length; index++) {
    void *instruction = qemu_plugin_tb_get_insn(block, index);
    uintptr_t is_strict = rules.is_thumb && rules.allows_unaligned && is_always_aligned(qemu_plugin_insn_haddr(instruction));
    qemu_plugin_register_vcpu_mem_cb(instruction, on_access, NO_REGISTERS, READS_AND_WRITES, (void *)is_strict);
  }
}

int qemu_plugin_install(uint64_t id, void *info, int argument_count, char **arguments) {
  rules_file = open("rules", 0);
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
  return read(rules_file, &rules, sizeof rules) != sizeof rules;
}
