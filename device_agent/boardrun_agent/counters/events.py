"""Further perf events, by the names that `perf list` gives them."""

import os
from collections.abc import Sequence
from contextlib import ExitStack

from boardrun_agent.counters import diagnosis, perf_event
from boardrun_agent.counters.pmus import GENERIC, Event
from boardrun_agent.util.kernel_files import own_threads
from boardrun_proto.errors import InputError
from boardrun_proto.text import brief

# They happen in the kernel, so they would read 0 if it were left out.
IN_KERNEL = ("context-switches", "cpu-migrations")


def unknown_event(name: str, others: str = "") -> InputError:
    return InputError(f"events: expected one of {', '.join(GENERIC)}{others}, got {brief(name)}")


def uncountable(name: str, error: OSError, *, user_only: bool) -> InputError:
    is_lacking = isinstance(error, FileNotFoundError)
    reason = "this device has no counter for it" if is_lacking else str(diagnosis.explain(error, user_only=user_only))
    return InputError(f"events: cannot count {name}: {reason}")


class EventCounters:
    """Counts events in every thread of this process, and in what they start. Owns the descriptors."""

    def __init__(self, names: Sequence[str], *, user_only: bool) -> None:
        self._descriptors: list[int] = []
        self._parts: list[list[slice]] = []  # of the descriptors: for each event, for each thread, its clusters
        threads = own_threads()
        with ExitStack() as opened:
            for name in names:
                events, leaves_kernel_out = _find(name), user_only and name not in IN_KERNEL
                self._parts.append([])
                for thread in threads:
                    self._parts[-1].append(slice(len(self._descriptors), len(self._descriptors) + len(events)))
                    for event in events:
                        try:
                            descriptor = perf_event.open_event(event, user_only=leaves_kernel_out, thread=thread)
                        except OSError as error:
                            raise uncountable(name, error, user_only=leaves_kernel_out) from None
                        opened.callback(os.close, descriptor)
                        self._descriptors.append(descriptor)
            self.close = opened.pop_all().close

    def read(self) -> list[bytes]:
        return [os.read(descriptor, perf_event.READING_BYTES) for descriptor in self._descriptors]

    def since(self, before: Sequence[bytes]) -> tuple[int | None, ...]:
        """None for an event that was not counted all the time."""
        if not before:
            return ()
        after = self.read()

        def total(parts: Sequence[slice]) -> int | None:
            ran = [part for part in parts if before[part] != after[part]]  # a sleeping thread's clock stands still
            counts = [perf_event.difference(before[part], after[part]) for part in ran]
            return sum(count for count, _ in counts) if all(s >= perf_event.WHOLE for _, s in counts) else None

        return tuple(map(total, self._parts))


def _find(name: str) -> list[Event]:
    if events := perf_event.find_events(name):
        return events
    if name in GENERIC:
        raise InputError(f"events: cannot count {name}: one of this device's kinds of core has no counter for it")
    raise unknown_event(name, f", or a name in {perf_event.PMUS}/*/events that every core has")
