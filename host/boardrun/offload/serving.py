"""An agent on this host whose kernels run elsewhere, and the socket from which it gets its monitors."""

import contextlib
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from boardrun.links import Endpoint
from boardrun.links.local import private_agent
from boardrun_proto.core import Core

# Connects a fresh monitor to a worker's socket until either ends. Returns what a dying monitor said.
RunMonitor = Callable[[socket.socket], str]


@contextmanager
def offloading_agent(core: Core, run_monitor: RunMonitor, arguments: Sequence[str] = ()) -> Iterator[Endpoint]:
    """Owns the agent and every monitor. Each monitor ends with the worker that asked for it."""
    threads: list[threading.Thread] = []

    def serve_one(worker: socket.socket) -> None:
        with worker, contextlib.suppress(OSError):
            last_words = run_monitor(worker)
            worker.sendall(last_words.encode()[-1000:], socket.MSG_DONTWAIT)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                thread = threading.Thread(target=serve_one, args=[listener.accept()[0]], daemon=True)
                thread.start()
                threads[:] = [*filter(threading.Thread.is_alive, threads), thread]

    # Only this user can enter the folder: whoever reaches a monitor can run code on it.
    with tempfile.TemporaryDirectory(prefix="boardrun-") as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(Path(folder, Core.SOCKET)))
        listener.listen()
        core.save(Path(folder))
        threading.Thread(target=accept, name="boardrun-monitors", daemon=True).start()
        try:
            with private_agent(["--engine=offload", f"--core={folder}", *arguments]) as endpoint:
                yield endpoint
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            for thread in threads:
                thread.join(10)
