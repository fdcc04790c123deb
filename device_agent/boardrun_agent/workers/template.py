"""The process that imports the engine once, and then forks and reaps workers at the agent's word.

A request is a descriptor, for a new worker to serve, or the pid of a worker to reap.
"""

import contextlib
import gc
import importlib
import os
import resource
import signal
import sys
import traceback
from typing import cast

from boardrun_agent.engines import ENGINES, Engine
from boardrun_agent.workers.link import Link
from boardrun_agent.workers.serve import serve
from boardrun_proto.errors import ConnectError, Error


def _fork(agent: Link, engine: Engine, descriptor: int) -> int:
    with contextlib.closing(Link(descriptor)) as link:
        if pid := os.fork():
            return pid
        try:
            agent.close()
            serve(link, engine)
        except (EOFError, ConnectionError):
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def _reap(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main(agent: Link, engine_name: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are ordinary, and a board's disk is small
    try:
        engine = cast(Engine, importlib.import_module(ENGINES[engine_name]))
        agent.send(engine.describe())
    except (ImportError, Error) as error:
        agent.send(ConnectError(f"the {engine_name} engine cannot start: {error}"))
        return
    gc.freeze()  # or each worker's first collection would copy every page
    while True:
        pid, descriptor = agent.receive()
        agent.send(_reap(pid) if descriptor is None else _fork(agent, engine, descriptor))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        main(Link(int(sys.argv[1])), sys.argv[2])
