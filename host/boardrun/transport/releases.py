"""boardrun's client works only with an agent of its own release."""

from boardrun_proto import messages as pb
from boardrun_proto.errors import ProtocolMismatchError
from boardrun_proto.release import RELEASE
from boardrun_proto.text import printable


def find_mismatch(name: str, info: pb.DeviceInfo) -> ProtocolMismatchError | None:
    """Returns the error for the agent at `name`, if it is of another release."""
    if info.release == RELEASE:
        return None
    found = printable(info.release or info.versions.get("boardrun", "of an unknown release"))
    return ProtocolMismatchError(
        f"the agent at {name} is boardrun {found}, but this host has {RELEASE}, and the two must be the same",
        remedy="start an agent of this release there; for a service, with the board's own ssh:// address, run",
        command="boardrun deploy ssh://BOARD --service",
    )


def check_release(name: str, info: pb.DeviceInfo) -> None:
    if mismatch := find_mismatch(name, info):
        raise mismatch
