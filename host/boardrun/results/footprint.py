"""The memory that a model needs on a device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Footprint:
    """In bytes. It leaves out IREE's runtime and the stack."""

    code_bytes: int
    """The kernels as they lie in memory, with the small constants that are built into them."""
    weight_bytes: int
    """Constants, parameter files, and what is computed from them at loading."""
    activation_bytes: int | None
    """The most that a call holds at once, with its inputs, outputs and state. None where sizes are dynamic."""
