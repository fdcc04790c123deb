"""Hands jobs to boards, one thread for each. Every job is finished exactly once."""

import logging
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, TypeVar

from boardrun.client.connecting import take
from boardrun.client.device_info import DeviceInfo
from boardrun.client.session import Session
from boardrun.links.endpoint import Attempt, Caller
from boardrun.links.inventory import Entry
from boardrun_proto.errors import ConnectError, Error, StoreError

log = logging.getLogger("boardrun")
Job = TypeVar("Job", bound=Hashable)
Outcome = TypeVar("Outcome")
# A job that brings boards down must not take the whole shelf with it, nor a bad link stall the suite.
_MOST_LOSSES_OF_A_JOB, _MOST_LOSSES_IN_A_ROW = 3, 2
_CLEAN_UP_SECONDS = 15
BOARD_FAULTS = ConnectError, StoreError


@dataclass
class _Pool(Generic[Job]):
    """The jobs of one device of the suite, and how many boards can still take them."""

    waiting: deque[Job]
    boards: int = 0
    failures: list[str] = field(default_factory=list)


class Scheduler(Generic[Job, Outcome]):
    """`work` raises one of BOARD_FAULTS if its board is lost. The job then goes to the next board that is free.

    `prepare` gets the jobs that a board might take, before the board's queue is joined.
    """

    def __init__(
        self,
        jobs: Mapping[str, Sequence[Job]],
        boards: Mapping[str, Sequence[Entry]],
        work: Callable[[Job, Entry, Session], Outcome],
        prepare: Callable[[Sequence[Job], DeviceInfo], None],
        caller: Caller,
    ) -> None:
        self._work, self._prepare, self._caller = work, prepare, replace(caller, attempt=Attempt())
        self._changed, self._has_ended = threading.Condition(), False
        self._finished: queue.SimpleQueue[tuple[Job, Outcome | Exception]] = queue.SimpleQueue()
        self._losses: Counter[Job] = Counter()
        self._count = sum(map(len, jobs.values()))
        # One board may stand for several devices, and under several names.
        self._boards: dict[str, tuple[Entry, list[_Pool[Job]]]] = {}
        for device, own_jobs in jobs.items():
            pool = _Pool(deque(own_jobs))
            for address, entry in {entry.identity: entry for entry in boards[device]}.items():
                self._boards.setdefault(address, (entry, []))[1].append(pool)
                pool.boards += 1

    def outcomes(self) -> Generator[tuple[Job, Outcome | Exception], None, None]:
        """As they come. Closing the iterator stops all work, and gives every board back."""
        threads = [threading.Thread(target=self._serve, args=board, daemon=True) for board in self._boards.values()]
        try:
            for thread in threads:
                thread.start()
            for _ in range(self._count):
                yield self._finished.get()
        finally:
            with self._changed:
                self._has_ended = True
                self._changed.notify_all()
            self._caller.attempt.abandon()
            deadline = time.monotonic() + _CLEAN_UP_SECONDS
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self, entry: Entry, pools: list[_Pool[Job]]) -> None:
        pools, losses = sorted(pools, key=lambda pool: pool.boards), 0  # first the jobs that no other board can take
        try:
            # It takes a job only once it has the board, so that no job waits behind another user.
            while self._await_jobs(pools):
                with take(entry.address, self._caller, partial(self._prepare_waiting, pools)) as session:
                    while taken := self._take_job(pools):
                        lost = self._perform(*taken, entry, session)
                        losses = losses + 1 if lost else 0
                        if lost and losses >= _MOST_LOSSES_IN_A_ROW:
                            raise lost
                        if lost:
                            break
        except Exception as error:
            self._retire(entry, pools, error)

    def _await_jobs(self, pools: Sequence[_Pool[Job]]) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._has_ended or any(pool.waiting for pool in pools))
            return not self._has_ended

    def _prepare_waiting(self, pools: Sequence[_Pool[Job]], info: DeviceInfo) -> None:
        with self._changed:
            jobs = [job for pool in pools for job in pool.waiting]
        self._prepare(jobs, info)

    def _take_job(self, pools: Sequence[_Pool[Job]]) -> tuple[_Pool[Job], Job] | None:
        with self._changed:
            return next(
                ((pool, pool.waiting.popleft()) for pool in pools if pool.waiting and not self._has_ended), None
            )

    def _perform(self, pool: _Pool[Job], job: Job, entry: Entry, session: Session) -> Error | None:
        try:
            self._finished.put((job, self._work(job, entry, session)))
        except BOARD_FAULTS as error:
            with self._changed:
                self._losses[job] += 1
                if self._losses[job] < _MOST_LOSSES_OF_A_JOB:
                    pool.waiting.append(job)
                    self._changed.notify_all()
                else:
                    message = f"a board was lost {self._losses[job]} times during this case; the last time: {error}"
                    self._finished.put((job, ConnectError(message)))
            return error
        except Exception as error:
            self._finished.put((job, error))
        return None

    def _retire(self, entry: Entry, pools: Sequence[_Pool[Job]], error: Exception) -> None:
        reason = str(error) if isinstance(error, Error) else repr(error)
        with self._changed:
            if not self._has_ended:
                log.warning("giving up on %s: %s", entry.name, reason)
            for pool in pools:
                pool.boards -= 1
                pool.failures.append(f"{entry.name}: {reason}")
                while pool.waiting and not pool.boards:
                    message = "\n  ".join(["no board is left to run it:", *pool.failures[-5:]])
                    self._finished.put((pool.waiting.popleft(), ConnectError(message)))
