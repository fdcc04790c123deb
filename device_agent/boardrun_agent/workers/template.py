"""The process that imports the engine once, and then forks and reaps workers at the agent's word.

The first request is the Settings. Each later one is a descriptor, for a new worker to serve,
or the pid of a worker to reap.
"""

import contextlib
import gc
import os
import pkgutil
import resource
import signal
import sys
import traceback

from boardrun_agent.engines import ENGINES, Engine, Settings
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


def main(agent: Link) -> None:
    settings: Settings = agent.receive()[0]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are ordinary, and a board's disk is small
    try:
        engine: Engine = pkgutil.resolve_name(ENGINES[settings.engine])(settings)
        agent.send(engine.facts)
    except (ImportError, Error) as error:
        agent.send(ConnectError(f"the {settings.engine} engine cannot start: {error}"))
        return
    gc.freeze()  # or each worker's first collection would copy every page
    while True:
        pid, descriptor = agent.receive()
        agent.send(_reap(pid) if descriptor is None else _fork(agent, engine, descriptor))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        main(Link(int(sys.argv[1])))
