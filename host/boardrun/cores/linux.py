"""An Arm or riscv64 Linux board with nothing but `sh` and its usual tools. Its folder holds:

monitor-linux-ARCH-HASH   the static monitor
weights/                  modules and parameters, as they lie in the monitor's memory
"""

import contextlib
import re
import shlex
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from boardrun.cores.monitors.building import linux_monitor
from boardrun.cores.monitors.serving import offloading_agent
from boardrun.links.deployment.board import Board, in_folder
from boardrun.links.endpoint import Endpoint
from boardrun.shells import ssh
from boardrun.shells.ssh.connection import in_background
from boardrun.util.digests import file_digest
from boardrun_proto.core import Core
from boardrun_proto.errors import ConnectError

_WEIGHTS_KEPT_BYTES = 1 << 30
_MOST_MIB_IN_32_BITS = 2047
_ANSWER_SECONDS = 60
_UPLOAD = """
set -e; umask 077; mkdir -p "$folder"; partial=$folder/monitor-linux-partial-$$
trap 'rm -f "$partial"' EXIT; trap 'exit 1' HUP PIPE
cat > "$partial"; [ $(wc -c < "$partial") = "$size" ]; chmod 700 "$partial"; sync; mv "$partial" "$folder/$name"
"""


def install_monitor(login: ssh.Login, board: Board) -> str:
    """Returns its path on the board."""
    assert board.offload_architecture
    built = linux_monitor(board.offload_architecture)
    content, name = built.read_bytes(), f"{built.name}-{file_digest(built)[:16]}"
    if not re.search(rf"\b{len(content)} .*/{name}$", board.system["monitors"], re.MULTILINE):
        script = in_folder(board.system["folder"], _UPLOAD, name=name, size=len(content))
        login.run(script, "installing the monitor (?dir= names another folder)", data=[content])
    return f"{board.system['folder']}/{name}"


def _describe_core(board: Board) -> Core:
    arch, system = board.offload_architecture, board.system
    assert arch
    hertz = max((1e3 * int(kilohertz) for kilohertz in re.findall(r"\d+", system["clocks"])), default=None)
    is_qemu = "qemu" in system["machine_names"].lower()
    kinds = max(len(set(re.findall(r"CPU part.*", system["cpuinfo"]))), len(set(system["clusters"].split())))
    return Core(
        arch,
        system["cpuinfo"],
        counter="emulated" if is_qemu else "pmu",
        queue=system["queue"],
        kernel=system["kernel"],
        clock_hertz=hertz,
        store=f"{system['folder']}/weights",
        cores_differ=kinds > 1,
    )


def _stale_weights(listing: str) -> Iterator[str]:
    total = 0
    for size, name in re.findall(r"^(?:\S+ +){4}(\d+) .* ([0-9a-f]{64})$", listing, re.MULTILINE):
        if (total := total + int(size)) > _WEIGHTS_KEPT_BYTES:
            yield name


@contextmanager
def offloaded_board(login: ssh.Login, board: Board, monitor: str) -> Iterator[Endpoint]:
    """Owns an agent on this host, and on the board a watchdog, with which every monitor ends."""
    core = _describe_core(board)
    free_mib = max(map(int, re.findall(r"Mem(?:Available|Free): +(\d+) kB", board.system["meminfo"])), default=0) >> 10
    free_mib = min(free_mib, _MOST_MIB_IN_32_BITS) if core.arch == "armv7" else free_mib
    stale = (f"{core.store}/{name}" for name in _stale_weights(board.system["weights"]))
    tidy = f"{shlex.join(['mkdir', '-p', core.store])}; {shlex.join(['rm', '-f', *stale])}"
    with login.start(f"{tidy}; echo $$; exec {shlex.quote(monitor)}", "starting the monitor") as watchdog:
        command = shlex.join(["exec", monitor, str(free_mib), watchdog.read_line(_ANSWER_SECONDS)])
        run_monitor = partial(_run_monitor, login, command)
        with watchdog.heartbeat(), offloading_agent(core, run_monitor, ["--board-queue"]) as endpoint:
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
