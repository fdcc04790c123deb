"""A riscv64 or ARMv7 Linux board with nothing but `sh` and its usual tools. Its folder holds:

monitor-linux-ARCH-HASH   the static monitor
weights/                  modules and parameters, as they lie in the monitor's memory
"""

import contextlib
import re
import shlex
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from boardrun.links import ssh
from boardrun.links.endpoint import Endpoint
from boardrun.links.offload.building import linux_monitor
from boardrun.links.offload.serving import offloading_agent
from boardrun.links.ssh.connection import in_background
from boardrun.links.ssh.deployment.board import DEFAULT_FOLDER
from boardrun_proto.core import Core
from boardrun_proto.errors import ConnectError

ARCHITECTURES = {"riscv64": "riscv64", "armv7l": "armv7", "armv8l": "armv7"}  # by `uname -m`
_WEIGHTS_KEPT_BYTES = 1 << 30
_MOST_MIB_IN_32_BITS = 2047
_ANSWER_SECONDS = 60
_PROBE = r"""
cd /sys/firmware/devicetree/base 2>/dev/null
printf '%s\0' "$folder" "$(uname -r)" "$BOARDRUN_QUEUE" "$(cat /proc/cpuinfo)" "$(cat /proc/meminfo)" \
  "$(cat fw-cfg*/compatible model 2>/dev/null)" \
  "$(cat /sys/devices/system/cpu/cpu*/cpufreq/scaling_max_freq 2>/dev/null)" \
  "$(echo "$folder"/monitor-linux-*)" "$(LC_ALL=C ls -lnt "$folder/weights" 2>/dev/null)"
"""
_UPLOAD = """
set -e; umask 077; mkdir -p "$folder"; partial=$folder/monitor-linux-partial-$$
trap 'rm -f "$partial"' EXIT; trap 'exit 1' HUP PIPE
cat > "$partial"; [ $(wc -c < "$partial") = "$size" ]; chmod 700 "$partial"; sync; mv "$partial" "$folder/$name"
"""
_REMOVE = """
for file in "$folder"/monitor-linux-* "$folder"/weights/$digest; do [ ! -f "$file" ] || rm "$file" || exit; done
rmdir "$folder/weights" "$folder" 2>/dev/null; exit 0
"""


@dataclass(frozen=True)
class _Board:
    core: Core
    folder: str
    free_mib: int
    monitors: str
    stale_weights: list[str]


def _in_folder(folder: str | None, script: str, **variables: object) -> str:
    """Sets `$folder`, as an absolute path, and the other variables for a script."""
    settings = {"folder": folder or DEFAULT_FOLDER, **variables}
    absolute = 'case $folder in "~"|"~/"*) folder=$HOME${folder#"~"};; /*) ;; *) folder=$PWD/$folder;; esac'
    return "\n".join([*(f"{name}={shlex.quote(str(value))}" for name, value in settings.items()), absolute, script])


def _probe(login: ssh.Login, arch: str, folder: str | None) -> _Board:
    report = login.run(_in_folder(folder, _PROBE), "probing the board").split("\0")
    folder, kernel, queue, cpuinfo, meminfo, nameplates, clocks, monitors, weights, _ = report
    clock_hertz = max((1e3 * int(kilohertz) for kilohertz in clocks.split()), default=None)
    core = Core(arch, cpuinfo, False, kernel, "qemu" in nameplates.lower(), clock_hertz, f"{folder}/weights", queue)
    free_mib = max(map(int, re.findall(r"Mem(?:Available|Free): +(\d+) kB", meminfo)), default=0) >> 10
    total, stale = 0, []
    for size, name in re.findall(r"^(?:\S+ +){4}(\d+) .* ([0-9a-f]{64})$", weights, re.MULTILINE):
        if (total := total + int(size)) > _WEIGHTS_KEPT_BYTES:
            stale.append(f"{core.store}/{name}")
    return _Board(core, folder, min(free_mib, _MOST_MIB_IN_32_BITS) if arch == "armv7" else free_mib, monitors, stale)


def _install(login: ssh.Login, board: _Board) -> str:
    built = linux_monitor(board.core.arch)
    if built.name not in board.monitors:
        content = built.read_bytes()
        script = _in_folder(board.folder, _UPLOAD, name=built.name, size=len(content))
        login.run(script, "installing the monitor (?dir= names another folder)", data=[content])
    return f"{board.folder}/{built.name}"


def install_monitor(login: ssh.Login, machine: str, folder: str | None) -> str:
    """Returns its path on the board."""
    return _install(login, _probe(login, ARCHITECTURES[machine], folder))


def remove_monitor(login: ssh.Login, folder: str | None) -> None:
    login.run(_in_folder(folder, _REMOVE, digest="[0-9a-f]" * 64), "removing the monitor")


@contextmanager
def offloaded_board(login: ssh.Login, machine: str, folder: str | None) -> Iterator[Endpoint]:
    """Owns an agent on this host, and on the board a watchdog, with which every monitor ends."""
    board = _probe(login, ARCHITECTURES[machine], folder)
    monitor = _install(login, board)
    tidy = f"{shlex.join(['mkdir', '-p', board.core.store])}; {shlex.join(['rm', '-f', *board.stale_weights])}"
    with login.start(f"{tidy}; echo $$; exec {shlex.quote(monitor)}", "starting the monitor") as watchdog:
        command = shlex.join(["exec", monitor, str(board.free_mib), watchdog.read_line(_ANSWER_SECONDS)])
        run_monitor = partial(_run_monitor, login, command)
        with watchdog.heartbeat(), offloading_agent(board.core, run_monitor, ["--board-queue"]) as endpoint:
            yield endpoint


def _run_monitor(login: ssh.Login, command: str, worker: socket.socket) -> str:
    def upload() -> None:
        with contextlib.suppress(OSError, ConnectError):
            while data := worker.recv(1 << 18):
                monitor.write(data)
        monitor.end_input()

    try:
        with login.start(command, "running the monitor") as monitor:
            in_background(upload)
            while data := monitor.read(1 << 20, None):
                worker.sendall(data)
            raise monitor.ending()
    except ConnectError as error:
        if not login.is_connected:
            raise
        return str(error)
