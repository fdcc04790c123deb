"""An agent on this host whose kernels run elsewhere, and the socket from which it gets its monitors."""

import contextlib
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from boardrun.links.endpoint import Endpoint
from boardrun.links.private_agent import private_agent
from boardrun.util.notices import log
from boardrun_proto.core import Core
from boardrun_proto.errors import ConnectError
from boardrun_proto.monitor import MONITOR_ENDED

# Connects a fresh monitor to a worker's socket until either ends. Returns what a dying monitor said,
# or raises ConnectError if the core itself is lost.
RunMonitor = Callable[[socket.socket], str]


@contextmanager
def offloading_agent(
    core: Core, run_monitor: RunMonitor, arguments: Sequence[str] = (), note: str = ""
) -> Iterator[Endpoint]:
    """Owns the agent and every monitor. Each monitor ends with the worker that asked for it."""
    threads: list[threading.Thread] = []
    agents: list[subprocess.Popen[bytes]] = []  # one, once it has started

    def serve_one(worker: socket.socket) -> None:
        with worker, contextlib.suppress(OSError):
            try:
                reason = run_monitor(worker)
            except ConnectError as error:
                reason = str(error)
                for agent in agents:  # so that the caller is told of a lost connection, not of a crash
                    log.warning("%s", error)
                    agent.kill()
                    agent.wait()
            worker.sendall(MONITOR_ENDED + reason.encode()[-900:], socket.MSG_DONTWAIT)
            worker.shutdown(socket.SHUT_RDWR)  # closing would not wake a thread that reads it

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                thread = threading.Thread(target=serve_one, args=[listener.accept()[0]], daemon=True)
                thread.start()
                threads[:] = [*filter(threading.Thread.is_alive, threads), thread]

    # Only this user can enter the folder: whoever reaches a monitor can run code on it.
    with contextlib.ExitStack() as owned, socket.socket(socket.AF_UNIX) as listener:
        # Not a TemporaryDirectory, which a forked child would remove as it exits.
        owned.callback(shutil.rmtree, folder := tempfile.mkdtemp(prefix="boardrun-"), ignore_errors=True)
        with Core.socket_path(Path(folder)) as path:
            listener.bind(path)
        listener.listen()
        core.save(Path(folder))
        threading.Thread(target=accept, name="boardrun-monitors", daemon=True).start()
        try:
            with private_agent(["--engine=offload", f"--core={folder}", *arguments]) as (endpoint, agent):
                agents.append(agent)
                yield replace(endpoint, engine_note=note)
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            for thread in threads:
                thread.join(10)
