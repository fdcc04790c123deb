// Runs board.sv for OpenOCD's remote_bitbang driver, whose socket is standard input. SIGUSR1 resets the core.
#include <sys/socket.h>

#include <csignal>
#include <string>

#include "Vcore.h"

static volatile sig_atomic_t wants_reset;
double sc_time_stamp() { return 0; }

int main() {
  Vcore board;
  const auto run = [&](int cycles) {
    for (int edge = 0; edge < 2 * cycles; edge++) board.clock = edge % 2, board.eval();
  };
  for (int is_on : {1, 0, 1}) board.powered = is_on, run(2);
  signal(SIGUSR1, [](int) { wants_reset = 1; });
  for (char commands[4096];;) {
    if (wants_reset) board.resets_core = 1, run(2), board.resets_core = wants_reset = 0, run(20);
    const long count = recv(0, commands, sizeof commands, board.is_halted ? 0 : MSG_DONTWAIT);
    if (count == 0) return 0;
    if (count < 0) run(200);
    std::string samples;
    for (long at = 0; at < count; at++) {
      const char command = commands[at];
      if (command == 'R') samples += board.tdo ? '1' : '0';
      if (command < '0' || command > '7') continue;
      board.tms = command >> 1 & 1, board.tdi = command & 1, board.tck = board.clock = command >> 2 & 1;
      board.eval();
    }
    if (!samples.empty()) send(0, samples.data(), samples.size(), 0);
  }
}
