"""The calls of boardrun.v1.Agent: Info, Cancel, and a Session from its place in the queue to its end."""

import logging
import platform
import secrets
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from weakref import WeakValueDictionary

import grpc

from boardrun_agent.queue.agent_queue import Occupancy, Queue, Ticket
from boardrun_agent.server.survey import BoardFiles, survey
from boardrun_agent.session.batches import FramingError, Inbox, answer, answer_batches, packed
from boardrun_agent.session.cancelling import Canceller
from boardrun_agent.session.frameworks import installed_frameworks
from boardrun_agent.session.session import AgentSession
from boardrun_agent.storage.store import Store
from boardrun_agent.util import limits, memory
from boardrun_agent.util.recent_log import RECENT_LOG
from boardrun_agent.workers.pool import WorkerPool
from boardrun_proto import __version__, dtypes, frames, wire
from boardrun_proto import messages as pb
from boardrun_proto.errors import BusyError, Error, ProtocolMismatchError
from boardrun_proto.problems import Problem
from boardrun_proto.release import RELEASE
from boardrun_proto.text import printable

log = logging.getLogger(__name__)


class AgentService:
    def __init__(self, workers: WorkerPool, store: Store, queue: Queue, files: BoardFiles) -> None:
        self._workers, self._store, self._queue, self._files = workers, store, queue, files
        self._facts = workers.facts
        self._places = threading.BoundedSemaphore(limits.MAX_WAITING + 1)
        self._cancellers: WeakValueDictionary[int, Canceller] = WeakValueDictionary()

    def info(self, request: pb.InfoRequest) -> pb.DeviceInfo:
        occupancy = self._queue.occupancy()
        found = self._describe(occupancy, may_measure=not (occupancy.holder or self._facts.is_trial_intrusive))
        if request.log:
            found.log.extend(RECENT_LOG.lines.copy())
        if request.survey:
            found.survey.CopyFrom(survey(self._files, is_held=bool(occupancy.holder)))
            if problem := self._counter_problem():
                found.survey.counter_problem.CopyFrom(wire.encode_problem(problem))
        return found

    def _counter_problem(self) -> Problem | None:
        facts = self._facts
        if facts.is_label_a_guess and facts.is_trial_intrusive:  # nothing is known of this counter yet
            return None
        if facts.label.source not in ("estimated", "unavailable"):
            return facts.label.problem
        reason = facts.label.problem or Problem(facts.label.note)
        return replace(reason, problem=f"cycles are {facts.label.source}: {reason.problem}")

    def _describe(self, occupancy: Occupancy, *, may_measure: bool) -> pb.DeviceInfo:
        if may_measure and self._facts.is_label_a_guess:
            self._facts = self._workers.tried_facts()
        facts = self._facts
        versions = {"boardrun": __version__, "python": platform.python_version()}
        if not facts.is_microcontroller:
            versions["kernel"] = platform.release()
        return pb.DeviceInfo(
            arch=facts.cpu.arch,
            cpu=facts.cpu.name,
            features=facts.cpu.features,
            vector_bits=facts.cpu.vector_bits,
            cores=facts.cpu.cores,
            engine=self._workers.settings.engine,
            versions=versions | facts.versions,
            cycle_source=facts.label.source,
            cycle_scope=facts.label.scope,
            cycle_note=facts.label.note,
            release=RELEASE,
            operations=wire.OPERATION_NAMES.values(),
            limits=pb.Limits(
                max_tensor_bytes=min(memory.total_bytes(), facts.memory_bytes),
                max_store_bytes=self._store.limit,
                max_rank=dtypes.MAX_RANK,
                max_models=facts.max_models,
                max_allocations=limits.MAX_ALLOCATIONS,
                max_mutable_allocations=facts.max_mutable_allocations,
                max_threads=facts.max_threads,
                max_waiting=limits.MAX_WAITING,
                max_runs=limits.MAX_RUNS,
                max_events=facts.max_events,
                max_packed=frames.MAX_PACKED,
            ),
            emulated=facts.emulated,
            clock_hertz=facts.clock_hertz,
            is_microcontroller=facts.is_microcontroller,
            memory_bytes=facts.ram_bytes,
            bare_metal=facts.bare_metal,
            frameworks=installed_frameworks(facts),
            occupancy=pb.Occupancy(**vars(occupancy)),
        )

    def cancel(self, request: pb.CancelRequest, _: grpc.ServicerContext) -> bytes:
        if canceller := self._cancellers.get(request.session):
            canceller.cancel(request.batches)
        return b""

    def session(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        if not self._places.acquire(blocking=False):
            yield _refusal(
                BusyError(f"the queue is full: {limits.MAX_WAITING} sessions wait", remedy="try again later")
            )
            return
        try:
            yield from self._serve(Inbox(requests), context)
        except Error as error:
            yield _refusal(error)
        except FramingError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except grpc.RpcError as error:  # the client is gone
            error.__traceback__ = None  # gRPC keeps the error in a cycle, and these frames have views of tensors
        finally:
            self._places.release()

    def _serve(self, inbox: Inbox, context: grpc.ServicerContext) -> Iterator[bytes]:
        first = inbox.next_batch()
        if first is None or [operation.kind for operation in first] != ["open"]:
            raise FramingError("a session starts with a batch of one Open")
        if first[0].lack:
            raise ProtocolMismatchError(first[0].lack)
        request: pb.Open = first[0].request
        if request.release not in ("", RELEASE):
            raise ProtocolMismatchError(f"this agent is boardrun {RELEASE}, not {printable(request.release[:80])}")
        client = printable(request.client[:80]) or "an unnamed client"
        with self._queue.join(client, request.claim) as ticket:
            wait = request.wait_seconds if request.HasField("wait_seconds") else threading.TIMEOUT_MAX
            if not (yield from self._await_device(ticket, wait, context)):
                return
            log.info("%s took the device", client)
            try:
                with closing(AgentSession(self._workers, self._store, inbox)) as session:
                    context.add_callback(session.canceller.end)
                    info = self._describe(self._queue.occupancy(), may_measure=True)
                    info.session = secrets.randbits(63) + 1
                    self._cancellers[info.session] = session.canceller
                    yield answer(opened=info)[0]
                    yield from packed(answer_batches(inbox, session.perform), session.is_next_call_done)
            finally:
                log.info("%s left the device", client)

    def _await_device(self, ticket: Ticket, wait: float, context: grpc.ServicerContext) -> Generator[bytes, None, bool]:
        """Yields news of the queue. Returns whether the client is still there."""
        deadline = time.monotonic() + wait
        context.add_callback(ticket.wake)
        told = None
        while context.is_active() and (ahead := ticket.ahead()):
            left = deadline - time.monotonic()
            if not left > 0:
                raise BusyError(
                    f"the device has been held by {ahead.holder} for {ahead.held_seconds:.0f} s, with "
                    f"{ahead.waiting} more ahead of you; gave up after {wait:g} s",
                    remedy="wait longer, or try later",
                )
            if ahead != told:
                yield pb.Response(queued=pb.Occupancy(**vars(ahead))).SerializeToString()
                told = ahead
            ticket.wait(left)
        return context.is_active()


def _refusal(error: Error) -> bytes:
    return answer(error=wire.encode_error(error))[0]
