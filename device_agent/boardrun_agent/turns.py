"""The queue for the device: one holder, and waiters in order of arrival."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Occupancy:
    holder: str = ""
    held_seconds: float = field(default=0, compare=False)
    waiting: int = 0


@dataclass(eq=False)
class Ticket:
    client: str
    # Set when the ticket's place may have changed, or its owner has to stop waiting.
    stirred: threading.Event = field(default_factory=threading.Event)


class Queue:
    """The sessions of one agent. Any thread may call any method."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tickets: list[Ticket] = []
        self._held_since = 0.0

    @contextmanager
    def join(self, client: str) -> Iterator[Ticket]:
        """Keeps a place in the queue, and in time the device, until the block ends."""
        ticket = Ticket(client)
        with self._lock:
            if not self._tickets:
                self._held_since = time.monotonic()
            self._tickets.append(ticket)
        try:
            yield ticket
        finally:
            with self._lock:
                if self._tickets[0] is ticket:
                    self._held_since = time.monotonic()
                self._tickets.remove(ticket)
                for other in self._tickets:
                    other.stirred.set()

    def occupancy(self, ahead_of: Ticket | None = None) -> Occupancy:
        """Who holds the device and how many wait: all of them, or those ahead of a ticket."""
        with self._lock:
            ahead = self._tickets[: self._tickets.index(ahead_of)] if ahead_of else self._tickets
            if not ahead:
                return Occupancy()
            return Occupancy(ahead[0].client, time.monotonic() - self._held_since, len(ahead) - 1)
