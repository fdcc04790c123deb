"""What the host and its reservation process tell each other, one line of JSON each."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ReservationRequest:
    coordinator: str
    tags: dict[str, str]
    wait: float | None
    is_only_asking: bool
    silence_seconds: float  # without a heartbeat, after which the process lets go
    own_reservations: Sequence[str] = ()  # those for whose end the host would wait in vain


@dataclass(frozen=True)
class LabgridPlace:
    name: str
    address: str  # its tag `boardrun`
    holder: str  # who has acquired or reserved it
    reservation: str = ""  # its token
