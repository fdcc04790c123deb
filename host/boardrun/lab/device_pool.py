"""Devices for one test at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from boardrun.client.connecting import connect, is_private
from boardrun.client.device import Device
from boardrun_proto import messages as pb
from boardrun_proto.errors import ConnectError


class DevicePool:
    """Owns the private devices, which are slow to start, between one test and the next.

    A shared device is held only during a test. So nobody holds one while waiting for another, and its queue is fair.
    """

    def __init__(self) -> None:
        self._kept: dict[str, Device] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._kept:
            self._kept.popitem()[1].close()

    @contextmanager
    def borrow(self, address: str) -> Iterator[Device]:
        """The device has no model or tensor on it."""
        if not is_private(address):
            with connect(address) as device:
                yield device
            return
        if address in self._kept and not _answers(self._kept[address]):
            self._kept.pop(address).close()
        if address not in self._kept:
            self._kept[address] = connect(address)
        handles = self._kept[address]._handles
        try:
            yield self._kept[address]
        finally:
            if handles.stream.is_idle:
                for handle in list(handles.issued):
                    handle.release()
            else:  # a call that was left running may never end
                self._kept.pop(address).close()


def _answers(device: Device) -> bool:
    try:
        device._handles.stream.submit([pb.Operation(find_files=pb.FindFiles())]).wait()
    except ConnectError:
        return False
    return True
