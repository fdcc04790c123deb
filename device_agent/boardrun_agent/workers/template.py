"""The process that imports the engine once, and then forks and reaps workers at the agent's word."""

import contextlib
import gc
import importlib
import os
import resource
import signal
import sys
import traceback
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import cast

from boardrun_agent.engines import ENGINES, Engine
from boardrun_agent.workers.serve import serve
from boardrun_proto.errors import ConnectError, Error

FORK = "fork"  # any other request is the pid of a worker to reap


def _fork(agent: Connection, engine: Engine) -> int:
    with Connection(reduction.recv_handle(agent)) as link:
        if pid := os.fork():
            return pid
        try:
            agent.close()
            serve(link, engine)
        except EOFError:
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def _reap(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main(agent: Connection, engine_name: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are ordinary, and a board's disk is small
    try:
        engine = cast(Engine, importlib.import_module(ENGINES[engine_name]))
        agent.send(engine.describe())
    except (ImportError, Error) as error:
        agent.send(ConnectError(f"the {engine_name} engine cannot start: {error}"))
        return
    gc.freeze()  # or each worker's first collection would copy every page
    while True:
        request = agent.recv()
        agent.send(_fork(agent, engine) if request == FORK else _reap(request))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        main(Connection(int(sys.argv[1])), sys.argv[2])
